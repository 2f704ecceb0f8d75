package native

import (
	"log/slog"
	"runtime"
)

// Owned is embedded, under an unexported alias, by each public type that wraps
// a handle. It lets this module's packages reach one another's handles and
// gives users nothing.
type Owned struct{ h *Handle }

func (o Owned) handle() *Handle { return o.h }

func (o *Owned) adopt(h *Handle) { o.h = h }

// owner is a pointer to a public type that embeds [Owned].
type owner[T any] interface {
	*T
	handle() *Handle
	adopt(*Handle)
}

// HandleOf returns the handle of a public object, or nil for a nil one.
func HandleOf[T any, P owner[T]](o P) *Handle {
	if o == nil {
		return nil
	}
	return o.handle()
}

// Own makes o wrap h, and returns it. If o is collected while open,
// the leak is logged. Nothing is freed, since views of native memory do not
// keep their owner alive.
func Own[T any, P owner[T]](o P, h *Handle) P {
	o.adopt(h)
	runtime.AddCleanup((*T)(o), func(h *Handle) {
		if !h.Closed() {
			slog.Warn("puretrt: an object was never closed, and its native memory is lost", "kind", h.kind)
		}
	}, h)
	return o
}

// OwnScope returns what a library embeds, which has a scope and no native object to destroy.
func OwnScope(s *Scope) Owned { return Owned{&Handle{Scope: s}} }

// Shared is embedded like [Owned], for state of a public type that another package of this module needs.
type Shared[T any] struct{ value T }

// Share returns what a public type embeds to share value.
func Share[T any](value T) Shared[T] { return Shared[T]{value} }

func (s Shared[T]) shared() T { return s.value }

// SharedBy returns what a public object shares.
func SharedBy[T any](o interface{ shared() T }) T { return o.shared() }

// BuilderAllocator is what a trt.Allocator shares with package builder. It makes the allocator
// serve a builder in place of any other. set is the builder's setGpuAllocator.
type BuilderAllocator func(c *Call, builder *Handle, set Fn1[Void, Ptr]) (detach func(*Call) error, err error)

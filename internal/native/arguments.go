package native

import (
	"fmt"
	"math"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

// arguments is the state of the call being prepared. The files named cxx_* say where the platform's ABI puts each.
type arguments struct {
	// register and stack index the next free words of the frame; floats and structs count those used.
	register, stack, floats, structs int
	// params are the kinds of the method's parameters that are still to come.
	params []string

	keep   [maxWords]unsafe.Pointer // Go memory that the words point to
	copies [maxStructs]structRoom
	text   []byte // C strings
}

// structRoom holds the largest struct at a multiple of 16 bytes, which Windows asks of a copy that is passed by address.
type structRoom struct {
	_ Dims
	_ uintptr
}

// start prepares a call of fn.
func (c *Call) start(fn Ptr, returns returnKind) {
	c.frame.fn, c.frame.returns, c.frame.arg = fn, returns, [maxWords]uintptr{}
	c.register, c.stack, c.floats, c.structs = 0, integerRegisters(returns), 0, 0
	c.text = c.text[:0]
}

// word adds an integer argument, and returns its index in the frame.
func (c *Call) word(w uintptr) int {
	next := &c.register
	if *next == integerRegisters(c.frame.returns) {
		next = &c.stack
	}
	c.frame.arg[*next] = w
	*next++
	return *next - 1
}

func (c *Call) pointer(p unsafe.Pointer) { c.keep[c.word(uintptr(p))] = p }

func (c *Call) string(s string) {
	if strings.IndexByte(s, 0) >= 0 {
		c.Abort(fmt.Errorf("%q holds a NUL character", strings.Clone(s)))
	}
	at := len(c.text)
	c.text = append(append(c.text, s...), 0)
	c.pointer(unsafe.Pointer(&c.text[at]))
}

// Path returns a file's path as TensorRT takes it. One that it cannot take fails the operation.
func (c *Call) Path(path string) string {
	converted, err := sharedlib.CPath(path)
	c.Abort(err)
	return converted
}

// pushStruct adds a struct argument, by value or as a reference to a copy.
func pushStruct[T Dims | dims32 | Weights](c *Call, value *T, byValue bool) {
	room := unsafe.Pointer(&c.copies[c.structs])
	room = unsafe.Add(room, uintptr(room)%16)
	c.structs++
	*(*T)(room) = *value
	if !byValue || !structsOnStack {
		c.pointer(room)
		return
	}
	words := (unsafe.Sizeof(*value) + 7) / 8
	c.stack += copy(c.frame.arg[c.stack:][:words], unsafe.Slice((*uintptr)(room), words))
}

func (c *Call) dims(d *Dims, byValue bool) {
	if d.Shape() == nil {
		c.Abort(fmt.Errorf("a shape has %d dimensions, and TensorRT takes at most %d", d.Rank, MaxRank))
	}
	if !c.scope.Lib.dims32 {
		pushStruct(c, d, byValue)
		return
	}
	narrow := dims32{rank: d.Rank}
	for i, n := range d.Shape() {
		if n > math.MaxInt32 || n < math.MinInt32 {
			c.Abort(fmt.Errorf("dimension %d is too large for %s, whose dimensions have 32 bits", n, Describe(c.Lib().Version)))
		}
		narrow.d[i] = int32(n)
	}
	pushStruct(c, &narrow, byValue)
}

// push adds the next argument of a method, unless the call cannot be made.
func push[T Value](c *Call, value T) {
	if c.err != nil {
		return
	}
	kind := c.params[0]
	c.params = c.params[1:]
	switch v := any(&value).(type) {
	case *bool:
		c.word(Bool(*v))
	case *int32:
		c.word(uintptr(*v))
	case *uint32:
		c.word(uintptr(*v))
	case *int64:
		c.word(uintptr(*v))
	case *uint64:
		c.word(uintptr(*v))
	case *Int:
		if kind == "i32" && *v != Int(int32(*v)) {
			c.Abort(fmt.Errorf("%d is too large for %s, which takes 32 bits here", int64(*v), Describe(c.Lib().Version)))
		}
		c.word(uintptr(*v))
	case *float32:
		c.float(*v)
	case *string:
		c.string(*v)
	case *Ptr:
		c.word(*v)
	case *unsafe.Pointer:
		c.pointer(*v)
	case *Dims:
		c.dims(v, kind != "&dims")
	case *Weights:
		pushStruct(c, v, true)
	}
}

// Bool returns b as a word.
func Bool(b bool) uintptr {
	if b {
		return 1
	}
	return 0
}

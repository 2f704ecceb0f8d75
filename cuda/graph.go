package cuda

import (
	"errors"
	"slices"

	"github.com/puretrt/puretrt/internal/native"
)

// Graph is recorded work that can be launched again at little cost. It fixes
// every address and size, and keeps the memory that it uses alive.
type Graph struct{ owned }

// Capture records the work that record queues on s, without running it. record
// must not wait or allocate, and no other goroutine may use s meanwhile. It refuses a run
// of an engine that branches on the CPU, as for an If, since a graph would always take one branch.
func (s *Stream) Capture(record func() error) (*Graph, error) {
	h := native.HandleOf(s)
	if err := h.Enter(); err != nil {
		return nil, err
	}
	defer h.Leave()

	// What the stream comes to hold during the capture belongs to the graph.
	earlier := h.TakeHeld()
	var used []*native.Handle
	ptr, err := native.Capture(h.Scope, h.Ptr, record, func(c *native.Call, recorded native.Ptr) error {
		used = h.TakeHeld()
		if !slices.ContainsFunc(used, (*native.Handle).IsCapturedRun) {
			return nil
		}
		return new(native.GraphReader).CheckReplayable(c, recorded, func(p native.Ptr) bool {
			return slices.ContainsFunc(used, func(m *native.Handle) bool { return m.Contains(p) })
		})
	})
	used = append(used, h.TakeHeld()...) // after a failure, which skips the check
	h.Hold(earlier...)
	var g *Graph
	if err == nil {
		g = native.Own(&Graph{}, native.NewHandle("graph", ptr, h.Scope, destructor(h.Scope, "a graph", native.GraphExecDestroy, ptr), used...))
	}
	return g, errors.Join(err, native.ReleaseAll(append(earlier, used...)))
}

// Launch queues the graph's work. It refuses a graph with a run of bindings that
// have since been changed or closed, whose result TensorRT leaves undefined.
func (s *Stream) Launch(g *Graph) error {
	h := native.HandleOf(g)
	return s.queue("launch a graph", func(c *native.Call, stream native.Ptr) error {
		if h.Outdated() {
			return errors.New("the graph has a run of bindings that have since been closed, or given another shape, buffer or setting: capture it again")
		}
		err := s.sameDevice("graph", h)
		if err == nil {
			_ = c.RunOn(native.HandleOf(s), []native.Step{native.GraphLaunch.Step(c, h.Ptr, stream)}) // c keeps the error.
		}
		return err
	}, h)
}

// Close destroys the graph, once no queued launch uses it.
func (g *Graph) Close() error { return native.HandleOf(g).Close() }

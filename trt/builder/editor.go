package builder

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// editor is one operation on a network. Its methods report failure through the Call, after
// which native calls do nothing, so that a bad argument never reaches TensorRT.
type editor struct {
	n       *Network
	c       *native.Call
	network native.Ptr
	caller  string          // the user's file and line
	unnamed []*namedWeights // those that TensorRT is told the names of once a layer has them
}

// Err returns the error of the first method that failed, or nil.
func (n *Network) Err() error {
	if n == nil {
		return errors.New("use of a nil network")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.err
}

// read runs an operation that changes nothing, and so also works after another has failed.
func (n *Network) read(op string, fn func(e *editor)) {
	if n == nil {
		return
	}
	e, h := &editor{n: n, caller: caller()}, native.HandleOf(n)
	op = e.caller + ": " + op
	err := h.Enter()
	if err != nil {
		err = fmt.Errorf("%s: %w", op, err)
	} else {
		defer h.Leave()
		err = n.builder.do(context.Background(), op, func(c *native.Call, _ *native.Handle) error {
			e.c, e.network = c.Quiet(), h.Ptr
			fn(e)
			if !c.Failed() {
				return nil
			}
			return c.Fail(unsupportedLayer(c))
		})
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.err == nil {
		n.err = err
	}
}

// saysUnsupported matches what TensorRT logs of a layer that has a slot, and no implementation in this release or for this GPU.
var saysUnsupported = regexp.MustCompile(`is only supported on|not supported (yet|in this configuration)|has no runners that implement it`)

// unsupportedLayer returns the cause of a failure that is such a layer's, or nil.
func unsupportedLayer(c *native.Call) error {
	if slices.ContainsFunc(c.Log(), func(l native.LogLine) bool { return saysUnsupported.MatchString(l.Text) }) {
		return &native.UnsupportedError{Feature: "a layer as it is configured", Version: c.Lib().Version}
	}
	return nil
}

// edit runs an operation that changes the network, unless another has failed.
func (n *Network) edit(op string, fn func(e *editor)) {
	if n.Err() != nil {
		return
	}
	n.read(op, func(e *editor) {
		if n.edited != nil || n.halfEdited {
			e.fail("a Config has changed this network with Ranges, Calibrator, LayerNormFP32, FP32Layers or Formats: edit it before that build")
			return
		}
		n.mu.Lock()
		n.changed = true
		n.mu.Unlock()
		fn(e)
	})
}

// addLayer adds the layer that fn makes, and returns its outputs. It names the layer after the
// caller's line, so that what TensorRT says of it during a build leads there too.
func (n *Network) addLayer(kind string, fn func(e *editor) native.Ptr) (outputs []*Tensor) {
	n.edit("add a layer ("+kind+")", func(e *editor) {
		layer := fn(e)
		e.accepted(native.Valid(layer), "it")
		layerSetName.Call(e.c, layer, e.layerName(kind))
		for i := range layerGetNbOutputs.Call(e.c, layer) {
			if ptr := layerGetOutput.Call(e.c, layer, i); ptr != 0 {
				outputs = append(outputs, e.result(ptr))
			}
		}
		e.nameWeights()
	})
	if n.Err() != nil {
		return nil
	}
	return outputs
}

// add is addLayer for a layer with one output.
func (n *Network) add(kind string, fn func(e *editor) native.Ptr) *Tensor {
	return nth(n.addLayer(kind, fn), 0)
}

func nth(tensors []*Tensor, i int) *Tensor {
	if i < len(tensors) {
		return tensors[i]
	}
	return nil
}

func (e *editor) layerName(kind string) string {
	return fmt.Sprintf("%s %d (%s)", kind, networkGetNbLayers.Call(e.c, e.network)-1, e.caller)
}

// caller returns the file and line of the innermost call from outside this package.
func caller() string {
	var pcs [12]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs[:])])
	self, _ := frames.Next()
	ours := strings.TrimSuffix(self.Function, "caller")
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, ours) {
			return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
		}
	}
}

func (e *editor) fail(format string, args ...any) { e.c.Abort(fmt.Errorf(format, args...)) }

// accepted fails the operation if TensorRT said no to something.
func (e *editor) accepted(ok bool, what string) {
	if !ok {
		e.fail("TensorRT refused %s", what)
	}
}

// tensor returns the native object of an argument.
func (e *editor) tensor(t *Tensor) native.Ptr {
	switch {
	case t == nil:
		e.fail("a tensor is nil")
	case t.network != e.n:
		e.fail("a tensor belongs to another network")
	default:
		return t.ptr
	}
	return 0
}

// tensors returns a native array of at least one tensor, and its length.
func (e *editor) tensors(all []*Tensor) (array native.Ptr, count int32) {
	var ptrs []native.Ptr
	for _, t := range all {
		ptrs = append(ptrs, e.tensor(t))
	}
	if ptrs == nil {
		e.fail("it needs at least one input")
	}
	return hold(e, ptrs), int32(len(ptrs))
}

// hold returns the address of values, which stay in place until the network is destroyed, or 0 if there are none.
func hold[T any](e *editor, values []T) native.Ptr {
	if len(values) == 0 {
		return 0
	}
	e.n.held.memory.Pin(&values[0])
	return native.Ptr(native.Data(values))
}

// wrap returns the one Tensor of a native tensor, or nil for none.
func (e *editor) wrap(ptr native.Ptr) *Tensor {
	if ptr != 0 && e.n.wrappers[ptr] == nil {
		e.n.wrappers[ptr] = &Tensor{e.n, ptr}
	}
	return e.n.wrappers[ptr]
}

// result wraps a new tensor. Asking for its shape is what makes TensorRT check the layer.
func (e *editor) result(ptr native.Ptr) *Tensor {
	if e.shape(ptr) == nil {
		e.fail("its inputs and options do not fit together")
	}
	return e.wrap(ptr)
}

// output returns the first output of a layer that is part of another's making.
func (e *editor) output(layer native.Ptr) native.Ptr { return layerGetOutput.Call(e.c, layer, 0) }

// optionalInput gives a layer an input, unless t is nil.
func (e *editor) optionalInput(layer native.Ptr, index int32, t *Tensor) {
	if t != nil {
		layerSetInput.Call(e.c, layer, index, e.tensor(t))
	}
}

// shape returns nil after a failure.
func (e *editor) shape(t native.Ptr) tensor.Shape {
	dims := tensorGetDimensions.Call(e.c, t)
	return dims.Shape()
}

func (e *editor) rank(t native.Ptr) int { return len(e.shape(t)) }

func (e *editor) typeOf(t native.Ptr) tensor.DataType {
	return e.c.DataType(tensorGetType.Call(e.c, t))
}

// axis returns an axis of a tensor of the given rank, counted from the first.
func (e *editor) axis(axis, rank int) int32 {
	if axis < -rank || axis >= rank {
		e.fail("a tensor of rank %d has no axis %d", rank, axis)
		return 0
	}
	return int32((axis + rank) % rank)
}

// axes returns a bit for each axis.
func (e *editor) axes(rank int, axes ...int) (mask uint32) {
	for _, axis := range axes {
		mask |= 1 << e.axis(axis, rank)
	}
	return mask
}

func (e *editor) int32(value int) int32 {
	if int(int32(value)) != value {
		e.fail("%d does not fit 32 bits", value)
	}
	return int32(value)
}

// dims converts an option that must have one entry for each of count axes.
func (e *editor) dims(option string, values []int64, count int) native.Dims {
	if len(values) != count {
		e.fail("%s is %v, and needs %d entries", option, values, count)
	}
	return native.DimsOf(values)
}

// enumerator is a value of one of the generated enums.
type enumerator interface{ enumerator() (enum, name string) }

func (e *editor) enum(value enumerator) int32 {
	enum, name := value.enumerator()
	if name == "" {
		e.fail("the %s is empty", enum)
	}
	return e.c.Enum(enum, "k"+name)
}

// either returns the library's number for one of two enumerators.
func (e *editor) either(enum string, condition bool, ifTrue, ifFalse string) int32 {
	if condition {
		return e.c.Enum(enum, ifTrue)
	}
	return e.c.Enum(enum, ifFalse)
}

// setEnum calls a setter, unless the option is empty.
func (e *editor) setEnum(set native.Fn1[native.Void, int32], layer native.Ptr, value enumerator) {
	if _, name := value.enumerator(); name != "" {
		set.Call(e.c, layer, e.enum(value))
	}
}

// broadcast returns tensors of one rank, as TensorRT wants them, by giving the smaller ones leading axes of 1.
func (e *editor) broadcast(tensors ...*Tensor) (ptrs []native.Ptr) {
	rank := 0
	for _, t := range tensors {
		ptrs = append(ptrs, e.tensor(t))
		rank = max(rank, e.rank(e.tensor(t)))
	}
	for i, ptr := range ptrs {
		ptrs[i] = e.raise(ptr, rank)
	}
	return ptrs
}

// raise gives a tensor leading axes of 1, up to a rank.
func (e *editor) raise(t native.Ptr, rank int) native.Ptr {
	shape := e.shape(t)
	extra := rank - len(shape)
	if extra <= 0 {
		return t
	}
	layer, ones := networkAddShuffle.Call(e.c, e.network, t), slices.Repeat([]int64{1}, extra)
	if shape.Len() > 0 {
		shuffleSetReshapeDimensions.Call(e.c, layer, native.DimsOf(append(ones, shape...)))
		return e.output(layer)
	}
	// A 0 copies the dimension in the same place, so the new axes start at the end and are then moved.
	order := make([]int, rank)
	for i := range order {
		order[i] = (i + len(shape)) % rank
	}
	shuffleSetReshapeDimensions.Call(e.c, layer, native.DimsOf(append(make([]int64, len(shape)), ones...)))
	shuffleSetSecondTranspose.Call(e.c, layer, e.permutation(order, rank))
	return e.output(layer)
}

// permutation returns the address of TensorRT's form of an order of axes.
func (e *editor) permutation(order []int, rank int) native.Ptr {
	if len(order) != rank || rank > native.MaxRank || e.axes(rank, order...) != 1<<rank-1 {
		e.fail("%v is not an order of the %d axes", order, rank)
		return 0
	}
	all := []int32{0, 1, 2, 3, 4, 5, 6, 7}
	for i, axis := range order {
		all[i] = e.axis(axis, rank)
	}
	return hold(e, all)
}

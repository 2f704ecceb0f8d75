package pool

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// request is one call of Run.
type request struct {
	shapes []tensor.Shape // of the inputs; a copy, since a tensor's shape is the caller's memory too
	// rows is the size of the first axis. It is 0 for a request that must run by itself.
	rows           int
	length, bucket int
	placement      *placement // nil if all its tensors are in host memory
	item           item       // nil unless the request is a Batcher's, which has no inputs or outputs

	// The queue's lock guards these while the request waits.
	arrived time.Time
	group   *group

	// mu is held while the caller's memory is used, so that a caller who leaves waits for one copy at most.
	mu           sync.Mutex
	left         bool
	inputs       [][]byte
	deviceInputs []deviceInput // nil, or nil for each input that is in host memory
	outputs      []tensor.Tensor
	interrupt    *interrupt // of the instance, while it runs the request

	timing  Timing          // set before done is sent to
	backend session.Backend // likewise
	done    chan error      // buffered, and sent to once
}

// newRequest checks the inputs against the model. join says whether requests are being batched.
func (l *layout) newRequest(inputs tensor.Map, join bool) (*request, error) {
	r := &request{
		shapes: make([]tensor.Shape, len(l.inputs)), inputs: make([][]byte, len(l.inputs)),
		outputs: make([]tensor.Tensor, len(l.outputs)), length: -1, done: make(chan error, 1),
	}
	dims := make([]int64, 0, 4*len(l.inputs))
	for i := range l.inputs {
		in := &l.inputs[i]
		t, ok := inputs[in.Name]
		if !ok {
			return nil, invalid("input %q is missing: the model takes %q", in.Name, names(l.inputs))
		}
		t, err := in.narrow(t)
		if err == nil {
			err = in.accept(t)
		}
		if err != nil {
			return nil, err
		}
		start := len(dims)
		dims = append(dims, t.Shape()...)
		r.shapes[i], r.inputs[i] = dims[start:len(dims):len(dims)], t.Bytes()
		if d, ok := t.Device().(deviceInput); ok {
			if r.deviceInputs == nil {
				r.deviceInputs = make([]deviceInput, len(l.inputs))
			}
			r.deviceInputs[i] = d
		}
		if in.axis == 0 {
			continue
		}
		length := int(t.Shape()[in.axis])
		if r.length >= 0 && length != r.length {
			return nil, invalid("%q has the length %d, and another padded input has %d", in.Name, length, r.length)
		}
		r.length = length
		r.bucket, _ = slices.BinarySearch(l.lengths, length)
		if r.bucket == len(l.lengths) {
			return nil, invalid("axis %d of %q is %d, and the longest bucket is %d", in.axis, in.Name, length, l.lengths[r.bucket-1])
		}
	}
	if len(inputs) > len(l.inputs) {
		for name := range inputs {
			if slices.Contains(l.constants, name) {
				return nil, invalid("%q has an initializer, and was built in as a constant: leave it out", name)
			}
			if known := names(l.inputs); !slices.Contains(known, name) {
				return nil, invalid("the model has no input %q: it takes %q", name, known)
			}
		}
	}
	if join {
		return r, l.countRows(r)
	}
	return r, nil
}

// narrow converts int64 data for an int32 input, since TensorRT 8 turns the int64 inputs of a model into int32 ones of its plan.
func (p *ioTensor) narrow(t tensor.Tensor) (tensor.Tensor, error) {
	if t.DataType() != tensor.TypeInt64 || p.DataType != tensor.TypeInt32 || t.Validate() != nil {
		return t, nil
	}
	narrow := tensor.Zeros(p.DataType, t.Shape()...)
	if err := tensor.Convert(narrow, t); err != nil {
		return t, invalid("%q is %s in this model: %w", p.Name, p.DataType, err)
	}
	return narrow, nil
}

func (p *ioTensor) accept(t tensor.Tensor) error {
	if err := validate(t); err != nil {
		return invalid("%q: %w", p.Name, err)
	}
	if t.DataType() != p.DataType {
		return invalid("%q takes %s, and was given %s", p.Name, p.DataType, t.DataType())
	}
	return p.acceptShape(t.Shape())
}

func (p *ioTensor) acceptShape(shape tensor.Shape) error {
	if p.Shape == nil {
		return nil
	}
	fits := len(shape) == len(p.Shape)
	for axis := 0; fits && axis < len(p.Shape); axis++ {
		fits = p.Shape[axis] < 0 || p.Shape[axis] == shape[axis] || axis > 0 && axis == p.axis
	}
	if !fits {
		return invalid("%q takes shape %v, and was given %v", p.Name, p.Shape, shape)
	}
	return nil
}

func (l *layout) countRows(r *request) error {
	rows := r.shapes[0][0]
	for i, shape := range r.shapes {
		if shape[0] != rows {
			return invalid("%q has %d rows and %q has %d, but with MaxBatch the first axis of every input is the batch", l.inputs[0].Name, rows, l.inputs[i].Name, shape[0])
		}
	}
	if rows < 1 || rows > int64(l.maxBatch()) {
		return invalid("%q has %d rows, and a request may have 1 to %d", l.inputs[0].Name, rows, l.maxBatch())
	}
	// A request that no profile takes runs by itself, and so gets the session's error.
	if int(rows) <= l.maxRows(r.shapes, r.bucket) {
		r.rows = int(rows)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", trt.ErrInput, fmt.Errorf(format, args...))
}

// appendKey appends what requests must have in common to share a batch. Those that go alone have only their placement.
func (l *layout) appendKey(key []byte, r *request) []byte {
	key = r.placement.appendKey(key)
	if r.rows == 0 {
		return key
	}
	if r.item != nil {
		key = r.item.appendKey(key)
	}
	key = append(key, 0)
	for i, shape := range r.shapes {
		for axis, n := range shape {
			if axis > 0 && axis != l.inputs[i].axis {
				key = binary.AppendVarint(key, n)
			}
		}
	}
	return key
}

// firstRow returns a copy of a request's first row, which fits every batch size, or of all of one that runs by itself.
// It has no data if the caller has left.
func (l *layout) firstRow(r *request) *request {
	r.mu.Lock()
	defer r.mu.Unlock()
	row := &request{rows: min(r.rows, 1), length: r.length, bucket: r.bucket}
	for _, shape := range r.shapes {
		shape = slices.Clone(shape)
		if r.rows > 1 {
			shape[0] = 1
		}
		row.shapes = append(row.shapes, shape)
	}
	for i, data := range r.inputs {
		if r.deviceInputs != nil && r.deviceInputs[i] != nil {
			t, err := r.deviceInputs[i].Download()
			if err != nil {
				row.inputs = nil // The request's own run reports it.
				break
			}
			data = t.Bytes()
		}
		data, _ = cutRows(l.inputs[i].DataType, data, r.shapes[i], 1, max(r.rows, 1))
		row.inputs = append(row.inputs, slices.Clone(data))
	}
	return row
}

// leave ends the pool's use of the caller's memory.
func (r *request) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.left, r.inputs, r.deviceInputs, r.outputs = true, nil, nil, nil
	if r.interrupt != nil {
		r.interrupt.callerLeft()
	}
}

// onHost reports whether the request has tensors, and all of them in host memory.
func (r *request) onHost() bool { return r.placement == nil && r.item == nil }

func (r *request) hasLeft() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.left
}

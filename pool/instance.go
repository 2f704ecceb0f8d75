package pool

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// instance runs one batch at a time on a session.
type instance struct {
	model        *model
	device       cuda.Device
	backend      backend
	computeLimit computeLimit // shared by the instances of its GPU

	// The rest describes the current batch, and is reused for the next.
	interrupt interrupt
	shapes    map[string]tensor.Shape
	starts    []int // each request's first row, and then the filler's
	size      int   // rows with the filler; 1 if the request is not joined, whatever its shape
	joined    bool
	length    int
	inputs    [][]byte
	outputs   []output
	waits     []time.Duration
	gathered  time.Time
	staging   staging
}

// output is one result of a run, in the call's memory.
type output struct {
	data  []byte
	shape tensor.Shape
}

func (m *model) newInstance(device int) *instance {
	return &instance{
		model: m, device: m.options.Devices[device], backend: m.backends[device], shapes: map[string]tensor.Shape{},
		inputs: make([][]byte, len(m.inputs)), outputs: make([]output, len(m.outputs)),
	}
}

// serve runs the batches that the queue gives to a worker, until the queue has drained.
func (x *instance) serve(w *worker) {
	m := x.model
	computed := func() {
		if m.queue.computed(w) {
			runtime.Gosched() // The next batch gets this thread, so that the GPU does not wait for another to wake.
		}
	}
	for b := range w.work {
		if first := b[0]; first.rows > 0 && !m.probed.Load() && m.counters.err() == nil {
			// If the probe fails the requests run one by one, and each gets its own error.
			m.counters.recordFatal(m.probe(x.interrupt.watch(b), x, m.firstRow(first)))
			b.unwatch()
		}
		if m.mayJoin() {
			x.answer(b, computed)
		} else {
			for i := range b {
				x.answer(b[i:i+1], nil)
			}
		}
		m.queue.finish(w)
	}
	m.counters.recordFatal(x.staging.close())
}

// answer gives each request its result or an error. A batch that fails is run again
// in halves, so the error reaches only the requests that cause it.
// computed, if not nil, is called when the GPU's part has succeeded.
func (x *instance) answer(b batch, computed func()) {
	b = slices.DeleteFunc(b, (*request).hasLeft)
	if len(b) == 0 {
		return
	}
	counters := x.model.counters
	err := counters.err()
	if err == nil {
		err = x.run(b, computed)
	}
	if err == nil {
		return
	}
	counters.recordFatal(err)
	if half := len(b) / 2; half > 0 && !errors.Is(err, cuda.ErrFatal) {
		x.answer(b[:half], nil)
		x.answer(b[half:], computed)
		return
	}
	for _, r := range b {
		r.done <- err
	}
}

// run runs a batch and, unless it fails, answers its requests.
func (x *instance) run(b batch, computed func()) error {
	m, first, bucket, start := x.model, b[0], b.bucket(), time.Now()
	join := first.rows > 0 && m.mayJoin()
	rows := 0
	x.starts, x.waits = x.starts[:0], x.waits[:0]
	for _, r := range b {
		x.starts, x.waits = append(x.starts, rows), append(x.waits, start.Sub(r.arrived))
		rows += r.rows
	}
	if join {
		x.setShapes(first.shapes, bucket, m.size(first.shapes, bucket, rows))
	} else {
		rows = 1
		x.setShapes(first.shapes, bucket, 0)
	}
	x.starts = append(x.starts, rows)

	ctx := x.interrupt.watch(b)
	defer b.unwatch()
	var err error
	staged := first.item == nil && (first.placement != nil || m.hasStrings())
	switch {
	case first.item != nil:
		err = x.runItems(ctx, b)
	case staged:
		err = x.runStaged(ctx, b)
	default:
		var c call
		c, err = x.prepare(ctx)
		if err == nil {
			defer c.Release()
			err = x.fillAndCompute(ctx, c, b)
		}
	}
	if err == nil && first.item == nil {
		err = x.checkOutputs()
	}
	report := Batch{Device: x.device, Rows: rows, FillerRows: x.size - rows, Length: x.length, QueueTimes: x.waits, ComputeTime: time.Since(start), Err: err}
	report.Backend = x.interrupt.backend()
	if err == nil {
		m.counters.add(report)
		if computed != nil {
			computed()
		}
	}
	if m.options.OnBatch != nil {
		m.options.OnBatch(report)
	}
	if err != nil {
		return err
	}
	x.setTimings(b, start, report)
	if staged {
		x.scatterStaged(b)
	} else {
		x.scatter(b)
	}
	return nil
}

// setShapes sets the shapes of the next run: those of a request, padded to a bucket and, unless size is 0, with size rows.
func (x *instance) setShapes(shapes []tensor.Shape, bucket, size int) {
	x.joined, x.size, x.length = size > 0, max(size, 1), x.model.length(bucket)
	for i, in := range x.model.inputs {
		shape := append(x.shapes[in.Name][:0], shapes[i]...)
		if shape == nil {
			shape = tensor.Shape{}
		}
		if x.joined {
			shape[0] = int64(size)
		}
		if in.axis > 0 {
			shape[in.axis] = int64(x.length)
		}
		x.shapes[in.Name] = shape
	}
}

// prepare starts a call of the session with x.shapes, and gets the memory of its inputs. The caller must release it.
func (x *instance) prepare(ctx context.Context) (call, error) {
	c, err := x.backend.prepare(ctx, x.shapes)
	if err != nil {
		return nil, err
	}
	for i, in := range x.model.inputs {
		x.inputs[i], err = c.Input(in.Name)
		if err == nil {
			err = checkSize(in.Info, x.inputs[i], x.shapes[in.Name])
		}
		if err != nil {
			c.Release()
			return nil, err
		}
	}
	return c, nil
}

func (x *instance) fillAndCompute(ctx context.Context, c call, b batch) error {
	up := x.newUploader(c, len(b))
	x.gather(b, up)
	x.gathered = time.Now()
	if up.finish() {
		x.computeLimit <- struct{}{}
		defer func() { <-x.computeLimit }()
	}
	return x.compute(ctx, c)
}

func (x *instance) compute(ctx context.Context, c call) (err error) {
	if err := c.Run(ctx); err != nil {
		return err
	}
	for i, out := range x.model.outputs {
		o := &x.outputs[i]
		o.data, o.shape, err = c.Output(out.Name)
		if err != nil {
			return err
		}
		if err := checkSize(out.Info, o.data, o.shape); err != nil {
			return err
		}
	}
	return nil
}

// checkSize checks that a buffer has the size that its declared type and shape give, since the offsets of rows are computed from those.
func checkSize(info tensor.Info, data []byte, shape tensor.Shape) error {
	size, err := tensor.ByteSize(info.DataType, shape)
	if err == nil && size != int64(len(data)) {
		err = fmt.Errorf("the session has %d bytes for %q, and %s%v takes %d", len(data), info.Name, info.DataType, shape, size)
	}
	return err
}

func (x *instance) checkOutputs() error {
	for i, out := range x.model.outputs {
		switch shape := x.outputs[i].shape; {
		case x.joined && !x.hasRows(i):
			return fmt.Errorf("the output %q has the shape %v for a batch of %d rows, so it cannot be split: open this model without MaxBatch", out.Name, shape, x.size)
		case out.axis > 0 && (out.axis >= len(shape) || shape[out.axis] != int64(x.length)):
			return fmt.Errorf("the output %q has the shape %v for the length %d, so its axis %d cannot be cut back: correct Buckets.Outputs", out.Name, shape, x.length, out.axis)
		}
	}
	return nil
}

// hasRows reports whether an output of the last run has a row, of whole bytes, for each row of the batch.
func (x *instance) hasRows(i int) bool {
	shape := x.outputs[i].shape
	return len(shape) > 0 && shape[0] == int64(x.size) && hasWholeRows(x.model.outputs[i].DataType)
}

// rows returns some of the rows of a tensor of the batch.
func (x *instance) rows(data []byte, from, to int) []byte {
	row := len(data) / x.size
	return data[from*row : to*row]
}

func (x *instance) inputBytes() (n int) {
	for _, data := range x.inputs {
		n += len(data)
	}
	return n
}

// gather copies the requests into the call's inputs. The rows of a caller who has just left become zeros.
// Filler rows repeat the first row, so that they are valid input wherever the batch is.
func (x *instance) gather(requests []*request, up *uploader) {
	rows, rowBytes := x.starts[len(requests)], x.inputBytes()/x.size
	parallelCopy(len(requests), rows*rowBytes, func(n int) {
		defer up.add(n)
		r := requests[n]
		r.mu.Lock()
		defer r.mu.Unlock()
		for i, data := range x.inputs {
			in, dst := &x.model.inputs[i], x.rows(data, x.starts[n], x.starts[n+1])
			switch {
			case r.left:
				clear(dst)
			case up != nil && len(dst) == len(r.inputs[i]):
				native.CopyNonTemporal(dst, r.inputs[i], 0)
				native.StoreFence()
			default:
				copyRuns(dst, r.inputs[i], r.shapes[i], in.axis, in.pad)
			}
		}
	})
	parallelCopy(x.size-rows, (x.size-rows)*rowBytes, func(n int) {
		for _, data := range x.inputs {
			copy(x.rows(data, rows+n, rows+n+1), x.rows(data, 0, 1))
		}
	})
}

// scatter copies out each request's results, and wakes its caller at once.
func (x *instance) scatter(requests []*request) {
	bytes := 0
	for _, out := range x.outputs {
		bytes += len(out.data)
	}
	parallelCopy(len(requests), bytes, func(n int) {
		r := requests[n]
		r.mu.Lock()
		defer r.mu.Unlock()
		var dims [8]int64
		for i := range r.outputs { // none if the caller has left
			out := &x.model.outputs[i]
			shape := append(dims[:0], x.outputs[i].shape...)
			if x.joined {
				shape[0] = int64(r.rows)
			}
			if out.axis > 0 {
				shape[out.axis] = int64(r.length)
			}
			t := r.outputs[i].Resize(out.DataType, shape)
			copyRuns(t.Bytes(), x.rows(x.outputs[i].data, x.starts[n], x.starts[n+1]), t.Shape(), out.axis, nil)
			r.outputs[i] = t
		}
		r.done <- nil
	})
}

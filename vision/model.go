package vision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// Model runs a classifier or a detector on pictures. It is safe for concurrent use.
type Model struct {
	preprocessor *Preprocessor
	input        tensor.Info
	mask         *tensor.Info
	hasGPU       bool
	sessions     sessionCache

	// A model has a pool's batcher, or a session with a limit on the calls that hold memory on the GPU.
	batcher *pool.Batcher[*job]
	session *session.Session
	running chan struct{}
}

// maskInput is the second input of some exports of DETR, which is 1 wherever the picture is.
const maskInput = "pixel_mask"

// NewModel returns a model that runs on a session or a pool, which stays the caller's to close. opts may be nil.
// A pool decodes and runs the pictures of many goroutines in batches, up to its MaxBatch.
func NewModel[R *session.Session | *pool.Pool](runner R, opts *Options) (*Model, error) {
	if runner == nil {
		return nil, errors.New("vision: the session or pool is nil")
	}
	m := &Model{}
	var inputs []tensor.Info
	switch r := any(runner).(type) {
	case *session.Session:
		// One picture is decoded while the others run.
		inputs, m.session, m.running = r.Inputs(), r, make(chan struct{}, r.Concurrency()+1)
	case *pool.Pool:
		inputs, m.batcher = r.Inputs(), pool.NewBatcher(r, m.runBatch)
	}
	if err := m.setInputs(inputs); err != nil {
		return nil, err
	}
	_, noGPU := cuda.Devices()
	m.hasGPU = noGPU == nil
	var err error
	m.preprocessor, err = NewPreprocessor(m.input, opts)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Model) setInputs(inputs []tensor.Info) error {
	if i := slices.IndexFunc(inputs, func(in tensor.Info) bool { return in.Name == maskInput && len(in.Shape) == 3 }); i >= 0 {
		m.mask = new(inputs[i])
		inputs = slices.Delete(inputs, i, i+1)
	}
	if len(inputs) != 1 {
		return fmt.Errorf("the model has the inputs %v: a Model gives only the picture, so use a Preprocessor", inputs)
	}
	m.input = inputs[0]
	return nil
}

// Classify returns the top classes of a picture, likeliest first.
//
// An error that matches [ErrPicture] is the picture's fault, and concerns this call alone.
// The others are those of the session or pool.
func (m *Model) Classify(ctx context.Context, picture Picture, top int) ([]Class, error) {
	q, err := classQuery(top)
	if err != nil {
		return nil, err
	}
	j, err := m.run(ctx, &picture, q)
	if err != nil {
		return nil, err
	}
	return j.result.classes()
}

// Detect returns the objects in a picture, likeliest first. Errors are as for [Model.Classify].
func (m *Model) Detect(ctx context.Context, picture Picture, opts DetectOptions) ([]Box, error) {
	q, err := opts.query()
	if err != nil {
		return nil, err
	}
	j, err := m.run(ctx, &picture, q)
	if err != nil {
		return nil, err
	}
	return j.result.boxes(q.layout, j.placement)
}

// Close waits for the calls in progress, and frees what they left on GPUs. It can be repeated.
func (m *Model) Close() error { return m.preprocessor.Close() }

func (m *Model) run(ctx context.Context, picture *Picture, q query) (*job, error) {
	p := m.preprocessor
	if err := p.enter(); err != nil {
		return nil, err
	}
	defer p.calls.RUnlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	j := &job{query: q}
	if err := p.open(j, picture, m.hasGPU); err != nil {
		return nil, err
	}
	rows := 1
	if m.input.Shape != nil {
		rows = max(int(m.input.Shape[0]), 1)
	}
	var err error
	if m.batcher != nil {
		err = m.batcher.Do(ctx, m.shapes(rows, j.placement.Input), j)
	} else {
		err = m.runAlone(ctx, j, rows)
	}
	return j, cmp.Or(j.awaitCheck(), err)
}

func (m *Model) runAlone(ctx context.Context, j *job, rows int) error {
	select {
	case m.running <- struct{}{}:
		defer func() { <-m.running }()
		return m.runBatch(ctx, m.session, []*job{j}, rows)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// shapes returns those of the model's inputs.
func (m *Model) shapes(rows int, size image.Point) map[string]tensor.Shape {
	shape := m.preprocessor.format.shape(rows, size)
	shapes := map[string]tensor.Shape{m.input.Name: shape[:]}
	if m.mask != nil {
		mask := tensor.Shape{int64(rows), int64(size.Y), int64(size.X)}
		if fixed := m.mask.Shape[1:]; fixed.Len() > 0 {
			copy(mask[1:], fixed)
		}
		shapes[maskInput] = mask
	}
	return shapes
}

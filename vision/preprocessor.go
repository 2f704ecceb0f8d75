package vision

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
)

// Preprocessor turns pictures into a model's input. It is safe for concurrent use.
type Preprocessor struct {
	options Options
	format  *inputFormat
	taps    tapsCache
	batches sync.Pool

	calls  sync.RWMutex // read-locked by each call, so that Close waits for them
	closed bool
	gpus   gpuCache
}

// job is one picture on its way through a model.
type job struct {
	source
	placement Placement
	x, y      *taps
	passes    passes
	// err is a failure of this picture alone. Its row of the batch is then padding.
	err error
	// A JPEG for nvJPEG is checked while it is decoded: a simple one by the GPU, and any other by a goroutine.
	unchecked bool
	checking  sync.WaitGroup
	damage    error

	query  query
	result result
}

// awaitCheck waits until the picture's memory is no longer read, and returns the job's error.
func (j *job) awaitCheck() error {
	j.checking.Wait()
	j.checkOnCPU()
	j.err = cmp.Or(j.damage, j.err)
	return j.err
}

func (j *job) checkOnCPU() {
	if j.unchecked {
		j.damage, j.unchecked = j.jpeg.check(), false
	}
}

// batch is the jobs of one call, which are kept for the next.
type batch struct{ jobs []*job }

// NewPreprocessor returns a preprocessor for one of the inputs that a session or pool describes. opts may be nil.
func NewPreprocessor(input tensor.Info, opts *Options) (*Preprocessor, error) {
	o, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	format, err := newInputFormat(input, &o)
	if err != nil {
		return nil, fmt.Errorf("the input %q is %s%v: %w", input.Name, input.DataType, input.Shape, err)
	}
	return &Preprocessor{options: o, format: format, batches: sync.Pool{New: func() any { return new(batch) }}}, nil
}

// Prepare writes the pictures into dst as one batch, and returns it with the input's type and shape.
//
// If dst is the [cuda.Tensor.Ref] of a tensor on a GPU, the work is done there, and a frame of a size
// that was seen before allocates nothing. Otherwise it is done in Go, in dst's memory if that is large
// enough; the zero Tensor will do. Pictures may differ in size, unless [Fit] makes their inputs differ.
func (p *Preprocessor) Prepare(dst tensor.Tensor, pictures ...Picture) (tensor.Tensor, error) {
	if err := p.enter(); err != nil {
		return dst, err
	}
	defer p.calls.RUnlock()
	if len(pictures) == 0 {
		return dst, errors.New("there is no picture to prepare")
	}
	b := p.batches.Get().(*batch)
	defer p.release(b)
	device, onGPU := dst.Device().(*cuda.Tensor)
	if onGPU && device == nil {
		return dst, errors.New("the tensor on the GPU is nil")
	}
	jobs := b.grow(len(pictures))
	for i, j := range jobs {
		j.err = p.open(j, &pictures[i], onGPU)
		if size, first := j.placement.Input, jobs[0].placement.Input; j.err == nil && size != first {
			j.err = fmt.Errorf("with Fit it becomes %dx%d, and the first %dx%d: prepare them apart", size.X, size.Y, first.X, first.Y)
		}
		if j.err != nil {
			return dst, pictureError(jobs)
		}
	}
	if !onGPU {
		return p.prepareOnHost(dst, jobs, len(jobs)), pictureError(jobs)
	}
	g, err := p.gpus.get(device.Device())
	if err != nil {
		return dst, err
	}
	defer p.gpus.put(g)
	if err := errors.Join(g.prepare(p, device, jobs, len(jobs)), g.wait()); err != nil {
		return dst, err
	}
	return dst, pictureError(jobs)
}

// Placement says where Prepare puts a picture, so that a model's results can be taken back to it.
func (p *Preprocessor) Placement(picture Picture) (Placement, error) {
	var s source
	if err := s.open(&picture, p.options.MaxPixels); err != nil {
		return Placement{}, err
	}
	return p.options.place(s.size())
}

// Close waits for the calls in progress, and frees what they left on GPUs. It can be repeated.
func (p *Preprocessor) Close() error {
	p.calls.Lock()
	defer p.calls.Unlock()
	p.closed = true
	return p.gpus.close()
}

// enter begins a call, which p.calls.RUnlock ends.
func (p *Preprocessor) enter() error {
	p.calls.RLock()
	if p.closed {
		p.calls.RUnlock()
		return fmt.Errorf("vision: %w", cuda.ErrClosed)
	}
	return nil
}

// open checks and places a picture. It also decodes a file, unless nvJPEG is to: then the caller must call [job.awaitCheck].
func (p *Preprocessor) open(j *job, picture *Picture, onGPU bool) (err error) {
	o := &p.options
	if err := j.open(picture, o.MaxPixels); err != nil {
		return err
	}
	j.placement, err = o.place(j.size())
	if err != nil {
		return err
	}
	at := &j.placement
	j.x = p.taps.get(axis{at.Picture.X, at.Input.X, at.Scaled.Min.X, at.Scaled.Dx()}, o.Filter)
	j.y = p.taps.get(axis{at.Picture.Y, at.Input.Y, at.Scaled.Min.Y, at.Scaled.Dy()}, o.Filter)
	j.passes = choosePasses(o.Filter, at)
	if onGPU && j.jpeg.forGPU && hasNVJPEG() {
		j.unchecked = j.jpeg.simple
		if !j.unchecked {
			j.checking.Go(func() { j.damage = j.jpeg.check() })
		}
		return nil
	}
	if err := j.jpeg.check(); err != nil {
		return err
	}
	return j.decode()
}

// prepareOnHost writes rows of the input, of which those beyond the jobs are padding.
func (p *Preprocessor) prepareOnHost(dst tensor.Tensor, jobs []*job, rows int) tensor.Tensor {
	size := jobs[0].placement.Input
	shape := p.format.shape(rows, size)
	dst = dst.Resize(p.format.dataType, shape[:])
	for _, j := range jobs {
		j.err = j.moveToHost()
	}
	for row := range rows {
		p.writeInput(dst.Bytes()[row*p.format.rowBytes(size):], size, jobAt(jobs, row))
	}
	return dst
}

// jobAt returns the job of a row, or nil if the row is padding.
func jobAt(jobs []*job, row int) *job {
	if row >= len(jobs) || jobs[row].err != nil {
		return nil
	}
	return jobs[row]
}

func pictureError(jobs []*job) error {
	i := slices.IndexFunc(jobs, func(j *job) bool { return j.awaitCheck() != nil })
	switch {
	case i < 0:
		return nil
	case len(jobs) == 1:
		return jobs[0].err
	}
	return fmt.Errorf("picture %d: %w", i, jobs[i].err)
}

// grow returns n empty jobs.
func (b *batch) grow(n int) []*job {
	for len(b.jobs) < n {
		b.jobs = append(b.jobs, new(job))
	}
	return b.jobs[:n]
}

// release lets go of the caller's memory, and keeps the batch for another call.
func (p *Preprocessor) release(b *batch) {
	for _, j := range b.jobs {
		j.checking.Wait() // If it is still running, the call has failed already.
		*j = job{}
	}
	p.batches.Put(b)
}

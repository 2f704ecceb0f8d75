package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/tensor"
)

// warmUp runs each expected shape twice on every lane of each session. The first
// run gives the shape its own execution context, and the second captures its CUDA graph.
func (m *model) warmUp(ctx context.Context) error {
	if m.options.NoWarmUp || m.background != nil {
		return nil
	}
	examples, err := m.examples()
	if err != nil {
		return err
	}
	for device, session := range m.backends {
		if err := m.warmBackend(ctx, device, session, examples); err != nil {
			return err
		}
	}
	return nil
}

func (m *model) warmBackend(ctx context.Context, device int, session backend, examples []*request) error {
	ctx = execute.WarmUp(ctx)
	lanes := make([]*instance, min(m.options.Instances, session.Concurrency()))
	for i := range lanes {
		lanes[i] = m.newInstance(device)
		lanes[i].backend = session
	}
	for _, r := range examples {
		// Zeros need not be valid indices. The first requests then do the warming up.
		if err := m.warmExample(ctx, lanes, r); err != nil && (r.inputs != nil || !errors.Is(err, execute.ErrCheck)) {
			return err
		}
	}
	return nil
}

func (m *model) warmExample(ctx context.Context, lanes []*instance, r *request) error {
	// Requests wait for a probe, so a warm-up in the background, which can wait for a build, leaves that to the first of them.
	if m.joining() && m.background == nil {
		if err := m.probe(ctx, lanes[0], r); err != nil {
			return err
		}
	}
	for _, size := range m.warmSizes(r) {
		for range 2 {
			if err := warmLanes(ctx, lanes, r, size); err != nil {
				return err
			}
		}
	}
	return nil
}

// warmSizes returns the sizes of the batches of such requests, the largest first
// so that an engine without profiles is built once. 0 is a request by itself.
func (m *model) warmSizes(r *request) (sizes []int) {
	if !m.joining() {
		return []int{0}
	}
	room := m.maxRows(r.shapes, r.bucket)
	for _, n := range slices.Backward(m.sizes) {
		sizes = append(sizes, m.size(r.shapes, r.bucket, min(n, room)))
	}
	return slices.Compact(sizes)
}

// warmLanes runs an example once on each lane. It holds every call until the end, or the session would hand out the same lane again.
func warmLanes(ctx context.Context, lanes []*instance, r *request, size int) error {
	for _, x := range lanes {
		c, err := x.runExample(ctx, r, size)
		if err != nil {
			return err
		}
		defer c.Release()
	}
	return nil
}

// runExample runs an example request, repeated to fill size rows unless size is 0. A request without data runs as zeros.
func (x *instance) runExample(ctx context.Context, r *request, size int) (c call, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("on GPU %d with the shapes %v: %w", x.device, x.shapes, err)
		}
	}()
	x.setShapes(r.shapes, r.bucket, size)
	x.starts = append(x.starts[:0], 0, 1)
	if x.model.hasStrings() {
		return finishedCall{}, x.runStaged(ctx, batch{r})
	}
	c, err = x.prepare(ctx)
	if err != nil {
		return nil, err
	}
	if r.inputs != nil {
		x.gather([]*request{r}, nil)
	} else {
		for _, data := range x.inputs {
			clear(data)
		}
	}
	if err := x.compute(ctx, c); err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

// examples returns the requests to warm up with: the user's, or else one for
// each bucket and profile where the model and its profiles give every dimension.
func (m *model) examples() (list []*request, err error) {
	for i, inputs := range m.options.WarmUp {
		r, err := m.newRequest(inputs, m.joining())
		if err == nil && m.joining() && r.rows == 0 {
			err = invalid("no profile takes the shapes %v", r.shapes)
		}
		if err != nil {
			return nil, fmt.Errorf("request %d of WarmUp: %w", i, err)
		}
		list = append(list, m.firstRow(r))
	}
	// Zeros are not valid data where the values may be dimensions.
	needsData := func(in ioTensor) bool { return execute.MayBeShapeTensor(in.Info) || isString(in) }
	if len(list) > 0 || slices.ContainsFunc(m.inputs, needsData) {
		return list, nil
	}
	for profile := range max(len(m.ranges), 1) {
		for bucket := max(len(m.lengths), 1) - 1; bucket >= 0; bucket-- {
			if r := m.example(profile, bucket); r != nil && !slices.ContainsFunc(list, func(other *request) bool {
				return slices.EqualFunc(r.shapes, other.shapes, tensor.Shape.Equal)
			}) {
				list = append(list, r)
			}
		}
	}
	return list, nil
}

// example returns a request without data, or nil if a dimension is unknown or the profile does not take the bucket.
func (m *model) example(profile, bucket int) *request {
	r := &request{bucket: bucket}
	for i, in := range m.inputs {
		shape, length := slices.Clone(in.Shape), int64(m.length(bucket))
		if len(m.ranges) > 0 {
			allowed := m.ranges[profile][i]
			shape = slices.Clone(allowed.Opt)
			if in.axis > 0 && (length < allowed.Min[in.axis] || length > allowed.Max[in.axis]) {
				return nil
			}
		}
		if in.axis > 0 {
			shape[in.axis] = length
		}
		if m.joining() {
			shape[0] = 1
		}
		if shape == nil || shape.Len() < 0 {
			return nil
		}
		r.shapes = append(r.shapes, shape)
	}
	if m.joining() && m.maxRows(r.shapes, bucket) == 0 {
		return nil
	}
	return r
}

// probe runs batches of two sizes, once in the model's life, and stops batching unless the first
// axis of each output follows and no other does. Declared shapes cannot show that, and a check
// of each batch is not enough: an output of [length, batch] passes it when the two are equal.
func (m *model) probe(ctx context.Context, x *instance, r *request) error {
	m.probing <- struct{}{}
	defer func() { <-m.probing }()
	if m.probed.Load() {
		return nil
	}
	shapes, bucket := r.shapes, r.bucket
	most := m.maxRows(shapes, bucket)
	if m.background != nil {
		// The first answer waits for these runs, and a full batch is slow on the fallback.
		most = m.size(shapes, bucket, min(m.size(shapes, bucket, 1)+1, most))
	}
	sizes := slices.Compact([]int{most, m.size(shapes, bucket, 1)})
	if len(sizes) == 1 && m.takes(shapes, bucket, sizes[0]-1) {
		sizes = append(sizes, sizes[0]-1)
	}
	var before []tensor.Shape
	for _, size := range sizes {
		c, err := x.runExample(ctx, r, size)
		if err != nil {
			return err
		}
		reason := ""
		for i, out := range x.outputs {
			if len(before) == i {
				before = append(before, slices.Clone(out.shape))
			}
			if !x.hasRows(i) || len(before[i]) == 0 || !out.shape[1:].Equal(before[i][1:]) {
				reason = fmt.Sprintf("the output %q has the shape %v for %d rows, so it is not one row for each", m.outputs[i].Name, out.shape, size)
			}
		}
		c.Release()
		if reason != "" {
			m.stopJoining(reason)
			break
		}
	}
	m.probed.Store(true)
	return nil
}

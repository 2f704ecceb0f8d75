// Package compare checks what TensorRT computes against ONNX Runtime, or against TensorRT
// under other options, and finds the first tensor at which they differ.
//
//	opts := &compare.Options{Locate: true}
//	opts.Session.Build.FP16 = true
//	report, err := compare.Run(ctx, "model.onnx", inputs, opts)
package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// Options are the options of [Run]. The zero value compares a default session with ONNX Runtime.
type Options struct {
	// Session is what is being checked.
	Session session.Options
	// Reference is the session that is taken to be right. Nil means ONNX Runtime, on the CPU.
	Reference *session.Options
	// Tolerance says how far a result may be from the reference. Nil means [DefaultTolerance].
	Tolerance *Tolerance
	// Locate, if an output is wrong, builds the model again with inner tensors as further
	// outputs, to find the first that is wrong.
	Locate bool
	// LocateBytes bounds the size of the tensors that one such build exposes, though it takes at
	// least one. Zero means 256 MiB. Sizes come from ONNX Runtime's shape inference. One that it
	// cannot give, or any if it is not installed, is taken to be the largest seen so far and at
	// least 1/64 of the bound, so such a build can exceed the bound.
	LocateBytes int64
}

// Tolerance says when two tensors agree. A NaN in an output never agrees, and an infinity agrees only with the same infinity.
type Tolerance struct {
	// An element may be off by Absolute + Relative * |reference|, and an integer by Absolute.
	Absolute float64 `json:"absolute"`
	Relative float64 `json:"relative"`
	// Cosine is the lowest cosine similarity of a floating-point tensor. Zero accepts any.
	Cosine float64 `json:"cosine"`
}

// DefaultTolerance returns a tolerance that is meant to pass FP16's rounding, and not its overflow.
func DefaultTolerance() Tolerance { return Tolerance{Absolute: 0.01, Relative: 0.01, Cosine: 0.999} }

// Report is the result of [Run]. It is plain data, and all its numbers are finite.
type Report struct {
	// OK says that every output is within the tolerance.
	OK bool `json:"ok"`
	// Session and Reference say what ran each side.
	Session   string    `json:"session"`
	Reference string    `json:"reference"`
	Tolerance Tolerance `json:"tolerance"`
	// Outputs are in the model's order.
	Outputs []Difference `json:"outputs"`
	// Location is nil unless [Options.Locate] is set and an output is wrong.
	Location *Location `json:"location,omitempty"`
	// Notes say what limits the comparison's meaning, such as a part that TensorRT did not run.
	Notes []string `json:"notes,omitempty"`
}

// Run runs the ONNX model at path on both sides, one after the other. opts may be nil.
// Results that differ are no error: see [Report.OK]. If only the search of
// [Options.Locate] fails, the report on the outputs comes with the error.
func Run(ctx context.Context, path string, inputs tensor.Map, opts *Options) (*Report, error) {
	c := comparison{inputs: inputs}
	if opts != nil {
		c.Options = *opts
	}
	c.tolerance = *cmp.Or(c.Tolerance, new(DefaultTolerance()))
	if t := c.tolerance; !within(t.Absolute, math.MaxFloat64) || !within(t.Relative, math.MaxFloat64) || !within(t.Cosine, 1) {
		return nil, fmt.Errorf("the tolerance is %+v: each part must be finite and not negative, and the cosine at most 1", t)
	}
	if c.LocateBytes < 0 {
		return nil, fmt.Errorf("LocateBytes is %d: give a positive size, or 0 for the default", c.LocateBytes)
	}
	var err error
	c.model, err = onnx.Load(path)
	if err != nil {
		return nil, err
	}
	if err := c.model.Check(); err != nil {
		return nil, err
	}
	if epcontext.Has(c.model) {
		return nil, fmt.Errorf("%s is a context model, whose engines can run only as they were built: give the original model, with the options of the build", path)
	}
	if c.Reference == nil {
		if _, err := ort.Version(); err != nil { // before a long build
			return nil, fmt.Errorf("the reference: %w", err)
		}
	}
	got, want, err := c.run(ctx, c.model, func(o *session.Options) (*session.Session, error) { return session.Open(ctx, path, o) })
	if err != nil {
		return nil, err
	}
	r := &Report{Session: got.where, Reference: want.where, Tolerance: c.tolerance}
	r.Outputs, err = c.outputs(got, want)
	if err != nil {
		return nil, err
	}
	r.Notes = notes(got, want, r.Outputs)
	r.OK = !slices.ContainsFunc(r.Outputs, Difference.wrong)
	if r.OK || !c.Locate {
		return r, nil
	}
	r.Location, err = c.locate(ctx, r.Outputs)
	if err != nil {
		return r, fmt.Errorf("looking for the first wrong tensor: %w", err)
	}
	return r, nil
}

// within reports whether v is from 0 to most, and so not NaN.
func within(v, most float64) bool { return v >= 0 && v <= most }

type comparison struct {
	Options
	tolerance Tolerance
	model     *onnx.Model
	inputs    tensor.Map
}

// result is what one side computed.
type result struct {
	tensors tensor.Map
	where   string
	// partitions is nil for ONNX Runtime on its own.
	partitions []session.Partition
}

type opener func(*session.Options) (*session.Session, error)

// run runs m on both sides, of which only one is loaded at a time.
func (c *comparison) run(ctx context.Context, m *onnx.Model, open opener) (got, want result, err error) {
	got, err = c.runSession(ctx, &c.Session, open)
	if err != nil {
		return got, want, err
	}
	if c.Reference != nil {
		want, err = c.runSession(ctx, c.Reference, open)
	} else {
		want, err = c.runORT(ctx, m)
	}
	if err != nil {
		err = fmt.Errorf("the reference: %w", err)
	}
	return got, want, err
}

func (c *comparison) runSession(ctx context.Context, o *session.Options, open opener) (r result, err error) {
	// It is the engines that are compared, so the fallback must not answer for them.
	own := *o
	own.Fallback, own.BuildInBackground = o.Fallback || o.BuildInBackground, false
	s, err := open(&own)
	if err != nil {
		return r, err
	}
	r.tensors, err = s.Run(ctx, c.inputs)
	report := s.Report()
	r.where, r.partitions = report.Where(), report.Partitions
	return r, errors.Join(err, s.Close())
}

func (c *comparison) runORT(ctx context.Context, m *onnx.Model) (r result, err error) {
	version, err := ort.Version()
	if err != nil {
		return r, err
	}
	s, err := ort.NewSession(ctx, m)
	if err != nil {
		return r, err
	}
	r.where = "ONNX Runtime " + version + ", on the CPU"
	r.tensors, err = s.Run(ctx, c.inputs)
	return r, errors.Join(err, s.Close())
}

// outputs compares the model's own outputs.
func (c *comparison) outputs(got, want result) (all []Difference, err error) {
	for _, out := range c.model.Outputs() {
		d, err := differ(out.Name, got.tensors[out.Name], want.tensors[out.Name], c.tolerance, false)
		if err != nil {
			return nil, err
		}
		all = append(all, d)
	}
	return all, nil
}

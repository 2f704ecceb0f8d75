package main

import (
	"cmp"
	"fmt"

	"github.com/puretrt/puretrt/compare"
)

func (c comparison) page() *page {
	var p page
	p.row("Checked:", c.Session)
	p.row("Reference:", c.Reference)
	p.row("Tolerance:", fmt.Sprintf("%g + %g x |reference|, cosine %g", c.Tolerance.Absolute, c.Tolerance.Relative, c.Tolerance.Cosine))
	for _, in := range c.Inputs {
		p.row("Input:", fmt.Sprintf("%s: %s, %s", in.Name, describeTensor(in.Info), in.Source))
	}
	addDifferences(&p, "Output", c.Outputs...)
	if c.Location != nil {
		addLocation(&p, c.Location)
	}
	for _, note := range c.Notes {
		p.heading("Note: " + note)
	}
	return &p
}

func addDifferences(p *page, title string, all ...compare.Difference) {
	p.row()
	p.row(title, "Shape", "Max abs", "Max rel", "Cosine", "NaN/ref", "Inf/ref", "Result")
	for _, d := range all {
		got, want := d.Session, d.Reference
		abs, rel, cosine := fmt.Sprintf("%.3g", d.MaxAbsolute), fmt.Sprintf("%.3g", d.MaxRelative), fmt.Sprintf("%.6f", d.Cosine)
		if n := got.Shape.Len(); got.DataType != want.DataType || !got.Shape.Equal(want.Shape) || max(got.NaNs+got.Infinities, want.NaNs+want.Infinities) == n {
			abs, rel, cosine = "-", "-", "-"
		}
		p.row(d.Name, got.DataType.String()+got.Shape.String(), abs, rel, cosine,
			fmt.Sprintf("%d/%d", got.NaNs, want.NaNs), fmt.Sprintf("%d/%d", got.Infinities, want.Infinities), cmp.Or(d.Problem, "ok"))
	}
}

func addLocation(p *page, at *compare.Location) {
	addFault := func(title string, f *compare.Fault) {
		p.heading(fmt.Sprintf("%s: %s, from the %s node %s. The reference's peak there is %.6g.", title, f.Name, f.Op, cmp.Or(f.Node, "with no name"), f.Reference.Peak))
		addDifferences(p, "Tensor", f.Difference)
	}
	if at.First != nil {
		addFault("First wrong tensor", at.First)
	} else {
		p.heading("No wrong tensor was found.")
	}
	if f := at.FirstNonFinite; f != nil && (at.First == nil || f.Name != at.First.Name) {
		addFault("First NaN or infinity", f)
	}
	p.heading(fmt.Sprintf("Looked at %d of %s, in %s. Exposing a tensor can change what TensorRT fuses.",
		at.Checked, count(at.Tensors, "tensor", "tensors"), count(at.Passes, "pass", "passes")))
	if n := len(at.Vanished); n > 0 {
		names := at.Vanished[0]
		if n > 1 {
			names = fmt.Sprintf("the %d tensors from %s to %s", n, names, at.Vanished[n-1])
		}
		p.linef("The fault disappeared with %s exposed: suspect how TensorRT fuses or types the layers there.", names)
		if n > 1 {
			p.linef("A smaller --locate-memory exposes fewer at a time, which narrows it down.")
		}
	}
}

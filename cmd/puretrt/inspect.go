package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// inspection is the output of inspect.
type inspection struct {
	Path string       `json:"path"`
	Kind session.Kind `json:"kind"`
	Size int64        `json:"size"`

	Line         abi.Line            `json:"line,omitempty"`
	Version      string              `json:"version,omitempty"`
	PlanMetadata json.RawMessage     `json:"plan_metadata,omitempty"`
	Snapshot     *trt.EngineSnapshot `json:"snapshot,omitempty"`
	Layers       []any               `json:"layers,omitempty"`

	*session.ModelDescription
	Partitions []session.Partition `json:"partitions,omitempty"`

	// Incomplete says why the snapshot or the partitions are missing.
	Incomplete string `json:"incomplete,omitempty"`
}

type inspectFlags struct {
	session sessionFlags
	asJSON  bool
	profile int
}

func newInspect() *cobra.Command {
	var f inspectFlags
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Describe a plan or an ONNX model",
		Long: `Describe a plan: the release that built it and, given a GPU, its tensors, memory and layers.
Or an ONNX model: its inputs, outputs and operators and, given a parser, its partitions.

It builds nothing, and needs no GPU or library for what the file itself tells.`,
		Args: oneArg("a plan or an ONNX model"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.inspect(cmd, args[0]) },
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.Flags().IntVar(&f.profile, "profile", 0, "the `number` of the plan's optimization profile to describe")
	f.session.register(cmd)
	return cmd
}

func (f *inspectFlags) inspect(cmd *cobra.Command, path string) error {
	file, err := session.Describe(path)
	if err != nil {
		return err
	}
	found := inspection{Path: path, Kind: session.KindONNX, Size: file.Size, ModelDescription: file.Model}
	if plan := file.Plan; plan != nil {
		found.Kind, found.Line, found.PlanMetadata = session.KindPlan, plan.Version.Line, plan.Metadata
		if plan.Version.Major > 0 {
			found.Version = plan.Version.String()
		}
		err = f.loadPlan(cmd.Context(), &found)
	} else {
		found.Partitions, err = session.Partitions(cmd.Context(), path, &f.session.opts)
	}
	found.Incomplete = shortError(err)
	// A missing GPU or library is not a failure. Any other error is, but the header is printed first.
	if errors.Is(err, cuda.ErrNoGPU) || errors.Is(err, loader.ErrNotFound) || errors.Is(err, loader.ErrNotAvailable) {
		err = nil
	}

	var p page
	if file.Plan != nil {
		found.addPlan(&p)
	} else {
		found.addModel(&p)
	}
	if err == nil && found.Incomplete != "" {
		needs := map[session.Kind]string{session.KindPlan: "Tensors and layers need TensorRT and a GPU:", session.KindONNX: "Partitions need TensorRT's parser:"}
		p.heading(needs[found.Kind])
		p.paragraph("  ", found.Incomplete)
	}
	return errors.Join(printResult(&p, f.asJSON, found), err)
}

func (f *inspectFlags) loadPlan(ctx context.Context, found *inspection) (err error) {
	s, err := session.Open(ctx, found.Path, &f.session.opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	engine := s.Engines()[0]
	snapshot, err := engine.Snapshot(f.profile)
	if err != nil {
		return err
	}
	found.Snapshot = &snapshot
	format := trt.InspectText
	if f.asJSON {
		format = trt.InspectJSON
	}
	layers, err := engine.Inspect(format)
	if err != nil {
		// A version-compatible plan's own runtime may have no inspector.
		snapshot.Diagnostics = append(snapshot.Diagnostics, "Layers: "+err.Error())
	}
	for _, layer := range layers.Layers {
		if f.asJSON && json.Valid([]byte(layer)) {
			found.Layers = append(found.Layers, json.RawMessage(layer))
		} else {
			found.Layers = append(found.Layers, layer)
		}
	}
	return nil
}

func (in *inspection) addPlan(p *page) {
	p.linef("%s: a plan of %s, built by %s", in.Path, formatSize(in.Size), release(in.Line, cmp.Or(in.Version, "8.5 or earlier")))
	if in.PlanMetadata != nil {
		p.heading("Metadata")
		addFields(p, in.PlanMetadata)
	}
	s := in.Snapshot
	if s == nil {
		return
	}
	for _, title := range []string{"Inputs", "Outputs"} {
		p.heading(title)
		for _, t := range s.Tensors {
			if t.Input != (title == "Inputs") {
				continue
			}
			about := t.Format
			if r := t.Values; r != nil {
				about += fmt.Sprintf(", values from %v to %v, tuned for %v", r.Min, r.Max, r.Opt)
			} else if r := t.Shapes; r != nil && slices.Contains(t.Shape, -1) {
				about += fmt.Sprintf(", from %v to %v, tuned for %v", r.Min, r.Max, r.Opt)
			}
			p.row("  "+t.Name, describeTensor(t.Info), about)
		}
	}
	p.heading("Engine")
	addFields(p, s, "tensors", "profile_values", "diagnostics")
	p.heading("Layers")
	for _, layer := range in.Layers {
		p.paragraph("  ", fmt.Sprint(layer))
	}
	if len(s.Diagnostics) > 0 {
		p.heading("Not available")
		p.paragraph("  ", strings.Join(s.Diagnostics, "\n"))
	}
}

// addFields adds a row for each field that has a value in the JSON form of v.
func addFields(p *page, v any, except ...string) {
	var fields map[string]json.RawMessage
	if data, err := json.Marshal(v); err != nil || json.Unmarshal(data, &fields) != nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if text := string(fields[name]); text != "null" && !slices.Contains(except, name) {
			_ = json.Unmarshal(fields[name], &text) // unquotes a string, and leaves the rest
			p.row("  "+strings.ReplaceAll(name, "_", " "), text)
		}
	}
}

func (in *inspection) addModel(p *page) {
	p.linef("%s: an ONNX model of %s", in.Path, formatSize(in.Size))
	if in.Producer != "" {
		p.row("  producer", in.Producer)
	}
	for _, domain := range slices.Sorted(maps.Keys(in.Opsets)) {
		p.row("  opset "+domain, in.Opsets[domain])
	}
	for _, file := range in.ExternalFiles {
		p.row("  weights in", file)
	}
	addTensors(p, "Inputs", in.Inputs)
	addTensors(p, "Outputs", in.Outputs)
	p.heading("Operators")
	for _, op := range slices.Sorted(maps.Keys(in.Operators)) {
		p.row("  "+op, in.Operators[op])
	}
	if len(in.Metadata) > 0 {
		p.heading("Metadata")
		addFields(p, in.Metadata)
	}
	if len(in.Partitions) > 0 {
		p.heading("Partitions")
	}
	for i, part := range in.Partitions {
		p.paragraph("  ", fmt.Sprintf("%d: %s", i, strings.ReplaceAll(part.String(), "\n", "\n     ")))
	}
}

func addTensors(p *page, title string, infos []tensor.Info) {
	p.heading(title)
	for _, info := range infos {
		p.row("  "+info.Name, describeTensor(info))
	}
}

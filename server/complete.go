package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// complete works out what the config leaves open. That builds the model, which fills the engine cache.
func (spec *modelSpec) complete(ctx context.Context, log *slog.Logger) error {
	d, err := session.Describe(spec.path)
	if err != nil {
		return err
	}
	spec.isPlan = d.Model == nil
	o, err := spec.poolOptions(log)
	if err != nil {
		return err
	}
	if err := spec.assignDevices(d, &o.Session); err != nil {
		return err
	}
	var given []trt.Profile
	if len(o.Session.Profiles)+len(o.Session.Axes) > 0 {
		given, err = session.Profiles(spec.path, &o.Session)
		if err != nil {
			return err
		}
	}
	spec.addRanges(given)
	spec.prebuilt = spec.isPlan || hasContextNodes(d.Model)
	if !spec.isPlan {
		if err := spec.resolveTensors(d.Model.Inputs, d.Model.Outputs); err != nil {
			return err
		}
		if len(given) == 0 && !spec.cpuOnly && !spec.prebuilt {
			spec.profiles = spec.deriveProfiles(d.Model.Inputs)
		}
	}
	if err := spec.inspect(ctx, log, slices.Concat(given, spec.profiles)); err != nil {
		if len(spec.profiles) > 0 && !errors.Is(err, cuda.ErrNoGPU) {
			return fmt.Errorf("%w (the server chose the shapes %+v: see dynamic_axis_range in docs/server.md)", err, spec.profiles[0])
		}
		return err
	}
	// Warming up captures CUDA graphs and allocates device buffers, which the CPU has no use for.
	spec.noWarmUp = !spec.onGPU
	return nil
}

func hasContextNodes(m *session.ModelDescription) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.Operators)), func(op string) bool { return strings.HasSuffix(op, "EPContext") })
}

// assignDevices turns instance groups into devices and instances.
func (spec *modelSpec) assignDevices(d *session.Description, o *session.Options) error {
	if spec.cpuOnly {
		if !o.Fallback && !o.FallbackGPU && !o.BuildInBackground || spec.isPlan {
			return errors.New("config.pbtxt: an instance_group of KIND_CPU needs an ONNX model, and the server's --fallback")
		}
		spec.settings["fallback"], spec.settings["fallback_gpu"], spec.settings["build_in_background"] = "1", "0", "0"
		spec.settings["trt_op_types_to_exclude"] = strings.Join(slices.Sorted(maps.Keys(d.Model.Operators)), ",")
	}
	all, err := cuda.Devices()
	_, chosen := spec.settings["device_id"]
	if chosen || spec.cpuOnly || err != nil { // Opening the model reports a lack of GPUs, if it matters.
		all = []cuda.Device{o.Device}
	}
	counts := map[cuda.Device]int{}
	for _, g := range spec.groups {
		devices := all
		if len(g.gpus) > 0 && err == nil && !spec.cpuOnly {
			devices = nil
			for _, n := range g.gpus {
				devices = append(devices, cuda.Device(n))
			}
		}
		for _, device := range devices {
			counts[device] += g.count
		}
	}
	spec.devices = all
	if len(counts) > 0 {
		spec.devices = slices.Sorted(maps.Keys(counts))
		spec.instances = counts[spec.devices[0]]
	}
	if slices.ContainsFunc(spec.devices, func(d cuda.Device) bool { return counts[d] != spec.instances }) {
		return fmt.Errorf("config.pbtxt: this server does not support an instance_group count that differs between GPUs: %v", counts)
	}
	return nil
}

// resolveTensors checks the declared tensors against the model's, and replaces them with those to serve.
func (spec *modelSpec) resolveTensors(inputs, outputs []tensor.Info) error {
	declared := spec.outputs
	// A sequence or a map, such as the output of scikit-learn's ZipMap, has no element type.
	notTensor := func(t tensor.Info) bool { return t.DataType == tensor.TypeUndefined }
	for _, out := range outputs {
		if notTensor(out) && indexOf(declared, out.Name) >= 0 {
			return fmt.Errorf("config.pbtxt has the output %q, which is not a tensor, and the protocol carries only tensors: leave it out", out.Name)
		}
	}
	outputs = slices.DeleteFunc(slices.Clone(outputs), notTensor)
	if len(outputs) == 0 {
		return errors.New("no output of the model is a tensor, and the protocol carries only tensors")
	}
	inputs, inputErr := merge("input", inputs, spec.inputs)
	outputs, outputErr := merge("output", outputs, declared)
	if err := errors.Join(inputErr, outputErr); err != nil {
		return err
	}
	spec.inputs, spec.outputs = inputs, outputs
	if len(declared) > 0 {
		spec.outputs = slices.DeleteFunc(spec.outputs, func(out tensor.Info) bool { return indexOf(declared, out.Name) < 0 })
	}
	all := slices.Concat(spec.inputs, spec.outputs)
	for _, info := range all {
		if wire.TypeName(info.DataType) == "" {
			return fmt.Errorf("%q has the type %s, which this server cannot carry", info.Name, info.DataType)
		}
	}
	// A max_batch_size of 1 suits a model that was exported for one row.
	i := slices.IndexFunc(all, func(t tensor.Info) bool {
		return t.Shape != nil && (len(t.Shape) == 0 || t.Shape[0] >= 0 && (t.Shape[0] != 1 || spec.maxBatchSize != 1))
	})
	switch {
	case i >= 0 && (spec.maxBatchSize > 0 || spec.dynamicBatching):
		return fmt.Errorf("config.pbtxt asks for batches, and %q has the shape %v, whose first axis is not dynamic: set max_batch_size to 0", all[i].Name, all[i].Shape)
	case i < 0 && spec.inferBatchSize && haveBatchAxis(spec.inputs):
		spec.maxBatchSize = defaultMaxBatchSize
	}
	return nil
}

// haveBatchAxis reports whether the first axis of the inputs looks like a batch. Where they are all vectors, it is more likely a length.
func haveBatchAxis(inputs []tensor.Info) bool {
	return slices.ContainsFunc(inputs, func(t tensor.Info) bool { return len(t.Shape) > 1 }) &&
		!slices.ContainsFunc(inputs, func(t tensor.Info) bool { return t.Shape == nil })
}

// merge checks the tensors that config.pbtxt declares against the model's, and returns the model's with the dimensions that the config fixes.
func merge(kind string, actual, declared []tensor.Info) ([]tensor.Info, error) {
	merged := slices.Clone(actual)
	for _, d := range declared {
		i := indexOf(merged, d.Name)
		if i < 0 {
			return nil, fmt.Errorf("config.pbtxt has the %s %q, and the model has %s", kind, d.Name, names(actual))
		}
		m := &merged[i]
		if cmp.Or(d.DataType, m.DataType) != m.DataType || d.Shape != nil && m.Shape != nil && !agree(d.Shape, m.Shape) {
			return nil, fmt.Errorf("config.pbtxt makes the %s %q %s%v, batch axis included, and in the model it is %s%v", kind, d.Name, d.DataType, d.Shape, m.DataType, m.Shape)
		}
		m.Shape = slices.Clone(m.Shape)
		if m.Shape == nil {
			m.Shape = slices.Clone(d.Shape)
		}
		for axis, n := range d.Shape {
			m.Shape[axis] = max(m.Shape[axis], n)
		}
	}
	return merged, nil
}

// deriveProfiles returns a profile that takes every request, or none if the model's shapes are fixed or unknown.
func (spec *modelSpec) deriveProfiles(inputs []tensor.Info) []trt.Profile {
	profile := trt.Profile{}
	for i, in := range spec.inputs {
		if in.Shape == nil {
			return nil
		}
		if inputs[i].Shape != nil && inputs[i].Shape.Len() >= 0 {
			continue
		}
		var allowed trt.Range
		for axis, n := range in.Shape {
			sizes := [3]int64{n, n, n}
			if n < 0 && axis == 0 && spec.maxBatchSize > 0 {
				sizes = [3]int64{1, int64(spec.maxBatchSize), int64(spec.maxBatchSize)}
			} else if n < 0 {
				sizes = spec.axisRange
			}
			allowed = trt.Range{Min: append(allowed.Min, sizes[0]), Opt: append(allowed.Opt, sizes[1]), Max: append(allowed.Max, sizes[2])}
		}
		profile[in.Name] = allowed
	}
	if len(profile) == 0 {
		return nil
	}
	return []trt.Profile{profile}
}

// inspect opens the model on the first device, to learn what only a session can tell. profiles are those to build for.
func (spec *modelSpec) inspect(ctx context.Context, log *slog.Logger, profiles []trt.Profile) (err error) {
	o, err := spec.poolOptions(log)
	if err != nil {
		return err
	}
	if o.Session.BuildInBackground && !spec.prebuilt {
		spec.where, spec.onGPU = "ONNX Runtime, until the engines are built", true
		return spec.limitBatch(profiles)
	}
	s, err := session.Open(ctx, spec.path, &o.Session)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if spec.isPlan {
		if err := spec.resolveTensors(s.Inputs(), s.Outputs()); err != nil {
			return err
		}
	}
	report := s.Report()
	spec.where = report.Where()
	for _, p := range report.Partitions {
		spec.onGPU = spec.onGPU || p.Backend == session.BackendTensorRT
		if p.Widens && o.Session.BuildInChild {
			return fmt.Errorf("the engine for %s would have to be built while serving, as the range of a shape is unknown: "+
				"give trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes as parameters in config.pbtxt, or build in process", names(p.Inputs))
		}
		if spec.prebuilt {
			spec.addRanges(p.Profiles)
		}
		if len(profiles) == 0 {
			profiles = p.Profiles
		}
	}
	return spec.limitBatch(profiles)
}

// limitBatch fits the most rows of a request to the profiles.
func (spec *modelSpec) limitBatch(profiles []trt.Profile) error {
	if spec.maxBatchSize == 0 {
		return nil
	}
	if rows := spec.largestBatch(profiles); rows > 0 && spec.inferBatchSize {
		spec.maxBatchSize = rows
	} else if rows > 0 && rows < spec.maxBatchSize {
		return fmt.Errorf("config.pbtxt has a max_batch_size of %d, and the model's profiles take at most %d rows", spec.maxBatchSize, rows)
	}
	return nil
}

// largestBatch returns the largest batch that a profile takes, or 0 if they do not say.
func (spec *modelSpec) largestBatch(profiles []trt.Profile) (rows int) {
	for _, profile := range profiles {
		var limits []int64
		for _, in := range spec.inputs {
			if high := profile[in.Name].Max; len(high) > 0 {
				limits = append(limits, high[0])
			}
		}
		if len(limits) > 0 {
			rows = max(rows, int(slices.Min(limits)))
		}
	}
	return rows
}

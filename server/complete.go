package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/cuda"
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
	if err := spec.assignDevices(d, &o.Session, log); err != nil {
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
	if spec.dynamicBatching && spec.maxBatchSize == 0 {
		log.Warn("config.pbtxt has dynamic_batching, which has no effect without a batch axis and a max_batch_size")
		spec.dynamicBatching = false
	}
	return nil
}

func hasContextNodes(m *session.ModelDescription) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.Operators)), func(op string) bool { return strings.HasSuffix(op, "EPContext") })
}

// assignDevices turns instance groups into devices and instances.
func (spec *modelSpec) assignDevices(d *session.Description, o *session.Options, log *slog.Logger) error {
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
		if len(g.GetGpus()) > 0 && err == nil && !spec.cpuOnly {
			devices = nil
			for _, n := range g.GetGpus() {
				devices = append(devices, cuda.Device(n))
			}
		}
		for _, device := range devices {
			counts[device] += max(int(g.GetCount()), 1)
		}
	}
	spec.devices = all
	if len(counts) > 0 {
		spec.devices = slices.Sorted(maps.Keys(counts))
		spec.instances = slices.Max(slices.Collect(maps.Values(counts)))
	}
	if slices.ContainsFunc(spec.devices, func(d cuda.Device) bool { return counts[d] != spec.instances }) {
		log.Warn("config.pbtxt has an instance_group count that differs between GPUs, and each gets the highest", "count", spec.instances)
	}
	return nil
}

// deriveProfiles returns a profile that takes every request, or none if the model's shapes are fixed or unknown.
func (spec *modelSpec) deriveProfiles(inputs []tensor.Info) []trt.Profile {
	profile := trt.Profile{}
	for i, in := range spec.modelInputs {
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
		// Without a GPU the fallback serves for good, and an ensemble must keep its tensors on the host.
		_, noGPU := o.Session.Device.Properties()
		spec.where, spec.onGPU = "ONNX Runtime, until the engines are built", noGPU == nil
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
		spec.onGPU = spec.onGPU || p.Backend == session.BackendTensorRT || report.FallbackGPU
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

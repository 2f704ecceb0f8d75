package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// modelSpec says how to serve one version of a model: what config.pbtxt and the server's
// options set and, after [modelSpec.complete], what follows from the model itself.
type modelSpec struct {
	path                            string
	settings                        map[string]string // session options
	hasConfig                       bool
	declaredInputs, declaredOutputs []declaration
	// axisRange is dynamic_axis_range: the minimum, optimal and maximum size of a dynamic axis other than the batch.
	axisRange [3]int64

	maxBatchSize    int
	inferBatchSize  bool // config.pbtxt leaves max_batch_size to the server
	dynamicBatching bool
	batchSizes      []int
	maxDelay        time.Duration
	queueLength     int
	timeout         time.Duration
	groups          []*config.InstanceGroup
	cpuOnly         bool // the instance groups are of KIND_CPU

	// complete fills in the rest.
	inputs, outputs               []tensor.Info // as they are served
	modelInputs                   []tensor.Info // the inputs after any reshape
	inputReshapes, outputReshapes map[string]reshape
	profiles                      []trt.Profile // derived from maxBatchSize and axisRange, if the user gave none
	// ranges covers the profiles that the user gave, or that came with the engines. axisRange bounds the other inputs.
	ranges    trt.Profile
	devices   []cuda.Device
	instances int
	isPlan    bool
	prebuilt  bool // a plan or a context model
	onGPU     bool
	where     string // what runs the model, for the log
}

// defaultInstances is the count of a model without an instance_group.
const defaultInstances = 4

// defaultMaxBatchSize is the max_batch_size of a model that does not give one.
const defaultMaxBatchSize = 32

// newModelSpec reads what the options and the config say of the version in dir.
func newModelSpec(dir string, c *config.Model, o *Options, log *slog.Logger) (*modelSpec, error) {
	path, err := modelFile(dir, c)
	if err != nil {
		return nil, err
	}
	spec := &modelSpec{
		path: path, hasConfig: proto.Size(c) > 0, settings: maps.Clone(o.Settings), axisRange: [3]int64{1, 64, 512}, queueLength: o.QueueLength, timeout: o.Timeout,
		ranges: trt.Profile{}, inputReshapes: map[string]reshape{}, outputReshapes: map[string]reshape{},
	}
	if name := filepath.Base(filepath.Dir(dir)); cmp.Or(c.GetName(), name) != name {
		return nil, fmt.Errorf("config.pbtxt has the name %q, which is not that of its folder", c.GetName())
	}
	if err := errors.Join(spec.readTensors(c), spec.readBatching(c), spec.readGroups(c, log), spec.readParameters(c, log)); err != nil {
		return nil, fmt.Errorf("config.pbtxt: %w", err)
	}
	return spec, nil
}

// modelFile returns the path of the model in a version's folder. An ensemble has none.
func modelFile(dir string, c *config.Model) (string, error) {
	if steps := c.GetEnsembleScheduling(); steps != nil || c.GetPlatform() == ensemblePlatform {
		if steps == nil || cmp.Or(c.GetPlatform(), ensemblePlatform) != ensemblePlatform || c.GetBackend() != "" {
			return "", errors.New(`config.pbtxt: an ensemble has ensemble_scheduling, the platform "ensemble" and no backend`)
		}
		return "", nil
	}
	files := []string{"model.plan", "model.onnx"}
	for _, kind := range []string{c.GetBackend(), c.GetPlatform()} {
		switch kind {
		case "":
		case "tensorrt", "tensorrt_plan":
			files = []string{"model.plan"}
		case "onnxruntime", "onnxruntime_onnx":
			files = []string{"model.onnx"}
		default:
			return "", fmt.Errorf("config.pbtxt: this server does not support the platform or backend %q, only ONNX models, TensorRT plans and ensembles of them", kind)
		}
	}
	if name := c.GetDefaultModelFilename(); name != "" {
		if !plainName(name) {
			return "", fmt.Errorf("config.pbtxt: default_model_filename %q is not the name of a file in the version's folder", name)
		}
		files = []string{name}
	}
	for _, name := range files {
		// Triton takes a folder of that name too, for a model with external weights.
		for _, path := range []string{filepath.Join(dir, name), filepath.Join(dir, name, "model.onnx")} {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s has no %s", dir, strings.Join(files, " or "))
}

func (spec *modelSpec) readTensors(c *config.Model) error {
	var inputErr, outputErr error
	spec.declaredInputs, inputErr = declarations("input", c.GetInput())
	spec.declaredOutputs, outputErr = declarations("output", c.GetOutput())
	return errors.Join(inputErr, outputErr)
}

func (spec *modelSpec) readBatching(c *config.Model) error {
	b := c.GetDynamicBatching()
	spec.maxBatchSize, spec.dynamicBatching = int(c.GetMaxBatchSize()), b != nil
	spec.inferBatchSize = spec.maxBatchSize == 0 && (c.MaxBatchSize == nil || spec.dynamicBatching)
	if spec.maxBatchSize < 0 {
		return errors.New("max_batch_size may not be negative")
	}
	for _, n := range slices.Compact(slices.Sorted(slices.Values(b.GetPreferredBatchSize()))) {
		spec.batchSizes = append(spec.batchSizes, int(n))
	}
	if len(spec.batchSizes) > 0 && spec.batchSizes[0] > 1 {
		// Otherwise a single request would be filled up to a whole batch.
		spec.batchSizes = slices.Insert(spec.batchSizes, 0, 1)
	}
	microseconds := func(n uint64) time.Duration { return time.Duration(min(n, 1<<50)) * time.Microsecond }
	if b != nil && b.MaxQueueDelayMicroseconds != nil {
		spec.maxDelay = cmp.Or(microseconds(b.GetMaxQueueDelayMicroseconds()), -1)
	}
	policy := b.GetDefaultQueuePolicy()
	spec.queueLength = cmp.Or(int(policy.GetMaxQueueSize()), spec.queueLength)
	if limit := microseconds(policy.GetDefaultTimeoutMicroseconds()); limit > 0 && policy.GetTimeoutAction() == config.QueuePolicy_REJECT {
		spec.timeout = min(spec.timeout, limit)
	}
	return nil
}

func (spec *modelSpec) readGroups(c *config.Model, log *slog.Logger) error {
	onCPU := func(g *config.InstanceGroup) bool { return g.GetKind() == config.InstanceGroup_KIND_CPU }
	spec.groups = slices.DeleteFunc(slices.Clone(c.GetInstanceGroup()), onCPU)
	if len(spec.groups) == 0 {
		spec.groups, spec.cpuOnly = c.GetInstanceGroup(), len(c.GetInstanceGroup()) > 0
	} else if len(spec.groups) < len(c.GetInstanceGroup()) {
		log.Warn("config.pbtxt has an instance_group of KIND_CPU beside others, and it has no effect")
	}
	for _, g := range spec.groups {
		if g.GetCount() < 0 || g.GetCount() > 1024 {
			return fmt.Errorf("an instance_group has the count %d, which is not from 1 to 1024", g.GetCount())
		}
	}
	return nil
}

func (spec *modelSpec) readParameters(c *config.Model, log *slog.Logger) error {
	given := map[string]string{}
	if graphs := c.GetOptimization().GetCuda(); graphs != nil && graphs.Graphs != nil && !graphs.GetGraphs() {
		given["trt_cuda_graph_enable"] = "0" // They are otherwise used wherever they work.
	}
	for _, a := range c.GetOptimization().GetExecutionAccelerators().GetGpuExecutionAccelerator() {
		if value, ok := a.GetParameters()["use_tf32"]; ok {
			given["use_tf32"] = value
		}
		if a.GetName() != "tensorrt" {
			log.Warn("config.pbtxt has a gpu_execution_accelerator that this server does not support, and only its use_tf32 has an effect", "name", a.GetName())
			continue
		}
		for key, value := range a.GetParameters() {
			switch {
			case key == "precision_mode" && (value == "FP16" || value == "INT8"):
				given["trt_"+strings.ToLower(value)+"_enable"] = "1"
			case key == "precision_mode" && value == "FP32":
				given["trt_fp16_enable"] = "0"
			case key == "int8_calibration_table_name" || key == "int8_use_native_calibration_table":
				given["trt_"+key] = value
			case key == "max_workspace_size_bytes":
				given["trt_max_workspace_size"] = value
			default:
				given[key] = value
			}
		}
	}
	for key, value := range c.GetParameters() {
		given[key] = value.GetStringValue()
	}
	if value, ok := given["use_tf32"]; ok { // ONNX Runtime's name for it
		given["tf32"] = cmp.Or(given["tf32"], value)
		delete(given, "use_tf32")
	}
	for key, value := range given {
		err := new(session.Options).Set(key, value)
		switch {
		case key == "dynamic_axis_range":
			if err := spec.readAxis(value); err != nil {
				return err
			}
		case err == nil:
			spec.settings[key] = value
		case slices.ContainsFunc(session.Keys(), func(k session.Key) bool { return k.Name == key }):
			return err
		default:
			log.Warn("config.pbtxt has a parameter that this server does not support, and it has no effect", "parameter", key, "hint", err)
		}
	}
	return nil
}

func (spec *modelSpec) readAxis(value string) error {
	parts := strings.Split(value, ",")
	ok := len(parts) == len(spec.axisRange)
	for i := 0; ok && i < len(parts); i++ {
		n, err := strconv.ParseUint(strings.TrimSpace(parts[i]), 10, 31)
		spec.axisRange[i], ok = int64(n), err == nil
	}
	if !ok || !slices.IsSorted(spec.axisRange[:]) {
		return fmt.Errorf(`dynamic_axis_range is %q, and must be the least, usual and greatest size, as in "1,64,512"`, value)
	}
	return nil
}

func (spec *modelSpec) poolOptions(log *slog.Logger) (*pool.Options, error) {
	o := &pool.Options{Devices: spec.devices, Instances: spec.instances, MaxDelay: spec.maxDelay, QueueLength: spec.queueLength}
	if spec.dynamicBatching {
		o.MaxBatch, o.BatchSizes = spec.maxBatchSize, spec.batchSizes
	}
	o.Session.Logger, o.Session.Profiles = log, spec.profiles
	for key, value := range spec.settings {
		if err := o.Session.Set(key, value); err != nil {
			return nil, err
		}
	}
	if len(spec.devices) > 0 {
		o.Session.Device = spec.devices[0]
	}
	return o, nil
}

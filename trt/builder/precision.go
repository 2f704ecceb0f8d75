package builder

import (
	"cmp"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// edits are the parts of a Config that change the network itself.
type edits struct {
	Ranges     map[string]float32
	Calibrated bool
	LayerNorm  bool
	FP32Layers []string
	Formats    map[string]Format
}

// effects are the results of the edits, which decide some builder flags.
type effects struct {
	ranged, pinned int
	// half and quantized say that a strongly typed network has float16 or INT8, for which line 8 needs flags.
	half, quantized bool
}

// checkPrecision refuses options that the release or the network cannot honour, or that contradict each other.
func (j *job) checkPrecision() {
	cfg := &j.cfg
	for _, o := range []struct {
		name    string
		set     bool
		feature abi.Feature
	}{
		{"FP16", cfg.FP16, abi.FeatureWeakTyping},
		{"BF16", cfg.BF16, abi.FeatureBF16Flag},
		{"INT8", cfg.INT8, abi.FeatureWeakTyping},
		{"Ranges", len(cfg.Ranges) > 0, abi.FeatureWeakTyping},
		{"Calibrator", cfg.Calibrator != nil, abi.FeatureCalibrator},
		{"LayerNormFP32", cfg.LayerNormFP32, abi.FeatureWeakTyping},
		{"FP32Layers", len(cfg.FP32Layers) > 0, abi.FeatureWeakTyping},
	} {
		if o.set && require(j.c, "Config."+o.name, o.feature) && j.n.strong {
			j.fail("Config.%s needs a network that was parsed without StronglyTyped", o.name)
		}
	}
	ranges, calibrator := len(cfg.Ranges) > 0, cfg.Calibrator != nil
	switch {
	case j.c.Failed():
	case !cfg.INT8 && (ranges || calibrator):
		j.fail("Config.Ranges and Config.Calibrator need INT8")
	case !cfg.INT8:
	case ranges && calibrator:
		j.fail("Config.Ranges and Config.Calibrator exclude each other")
	case quantized(j.graph()):
		if ranges || calibrator {
			j.fail("the model is quantized already, and takes no calibration table or calibrator")
		}
	case !ranges && !calibrator:
		j.fail("Config.INT8 needs Ranges (a calibration table), a Calibrator, or a model with QuantizeLinear nodes")
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Ranges)) {
		if r := float64(cfg.Ranges[name]); !(r >= 0) || math.IsInf(r, 0) {
			j.fail("Config.Ranges: the range of %q is %v, and must be finite and not negative", name, r)
		}
	}
}

func (j *job) setPrecision() {
	cfg, did := &j.cfg, j.n.effects
	if cfg.NoTF32 {
		configClearFlag.Call(j.c, j.config, j.c.Enum("BuilderFlag", "kTF32"))
	}
	for flag, on := range map[string]bool{
		"kFP16": cfg.FP16 || did.half, "kBF16": cfg.BF16, "kINT8": cfg.INT8 || did.quantized,
		"kOBEY_PRECISION_CONSTRAINTS": did.pinned > 0 || j.n.constrained,
	} {
		if on {
			j.setFlag(flag)
		}
	}
}

// editNetwork makes the edits once, and refuses a later Config that would inherit them unawares.
func (j *job) editNetwork() {
	n, cfg := j.n, &j.cfg
	e := &edits{Calibrated: cfg.Calibrator != nil, LayerNorm: cfg.LayerNormFP32, FP32Layers: slices.Sorted(slices.Values(cfg.FP32Layers))}
	if len(cfg.Ranges) > 0 {
		e.Ranges = maps.Clone(cfg.Ranges)
	}
	if len(cfg.Formats) > 0 {
		e.Formats = maps.Clone(cfg.Formats)
	}
	if n.halfEdited || n.edited != nil && !reflect.DeepEqual(e, n.edited) {
		j.fail("an earlier Config has changed this network with other Ranges, Calibrator, LayerNormFP32, FP32Layers or Formats: parse the model again")
		return
	}
	if n.edited != nil {
		return
	}

	// Each of these only checks, and returns its edits, so that a mistake leaves the network usable.
	steps := slices.Concat(j.planRanges(), j.planPins(), j.planFormats())
	if j.c.Failed() {
		return
	}
	n.effects = effects{}
	for _, step := range steps {
		step()
	}
	n.halfEdited = j.c.Failed()
	if !reflect.DeepEqual(e, &edits{}) {
		n.edited = e
	}
}

func (j *job) planRanges() (steps []func()) {
	if len(j.cfg.Ranges) == 0 {
		return nil
	}
	listed := 0
	plan := func(ptr native.Ptr, fallback func() float32) {
		if !j.isFloat(ptr) {
			return
		}
		name := tensorGetName.Call(j.c, ptr)
		r, found := j.cfg.Ranges[name]
		if !found && fallback != nil {
			r = fallback()
		}
		if r <= 0 {
			return
		}
		if found {
			listed++
		}
		steps = append(steps, func() { j.accepted(tensorSetDynamicRange.Call(j.c, ptr, -r, r), "the range of "+name) })
	}
	for _, in := range j.n.inputs {
		plan(j.n.tensors[in.Name], nil)
	}
	for _, l := range j.graph() {
		var fallback func() float32
		if l.kind == "CONSTANT" {
			fallback = func() float32 { return j.largestWeight(l) }
		}
		for _, out := range l.outputs {
			plan(out, fallback)
		}
	}
	if listed == 0 {
		j.fail("none of the %d ranges of Config.Ranges, such as that of %q, is above zero and for a floating-point tensor of this model: "+
			"make the calibration table from this very model", len(j.cfg.Ranges), slices.Min(slices.Collect(maps.Keys(j.cfg.Ranges))))
	}
	return append(steps, func() { j.n.effects.ranged = listed })
}

// largestWeight returns the largest finite magnitude of a constant layer.
func (j *job) largestWeight(l layer) (largest float32) {
	see := func(v float32) {
		v = max(v, -v)
		if v > largest && v <= math.MaxFloat32 {
			largest = v
		}
	}
	switch w := constantGetWeights.Call(j.c, l.ptr); j.c.DataType(w.Type) {
	case tensor.TypeFloat32:
		for _, v := range native.Slice[float32](w.Values, int(w.Count)) {
			see(v)
		}
	case tensor.TypeFloat16:
		for _, v := range native.Slice[tensor.Float16](w.Values, int(w.Count)) {
			see(v.Float32())
		}
	}
	return largest
}

func (j *job) planFormats() (steps []func()) {
	c, all := j.c, slices.Concat(j.n.inputs, j.n.outputs)
	for _, name := range slices.Sorted(maps.Keys(j.cfg.Formats)) {
		i := slices.IndexFunc(all, func(t TensorInfo) bool { return t.Name == name })
		if i < 0 {
			j.fail("Config.Formats: there is no input or output named %q, only %s", name, quotedNames(all))
			return nil
		}
		f, ptr := j.cfg.Formats[name], j.n.tensors[name]
		layout, ok := j.lib.Table.Enum("TensorFormat", "k"+strings.ToUpper(cmp.Or(f.Layout, "LINEAR")))
		switch {
		case !ok:
			j.fail("Config.Formats: %s has no layout %q, which %q is to have", native.Describe(j.lib.Version), f.Layout, name)
		case j.cfg.Calibrator != nil && i < len(j.n.inputs):
			j.fail("Config.Formats cannot change input %q during calibration: calibrate first, and build with the table's ranges", name)
		}
		if f.DataType != tensor.TypeUndefined && f.DataType != all[i].DataType {
			if require(c, "Config.Formats: a new type for "+name, abi.FeatureWeakTyping) && j.n.strong {
				j.fail("Config.Formats: a new type for %q needs a network that was parsed without StronglyTyped", name)
			}
			dataType := c.DataTypeValue(f.DataType)
			steps = append(steps, func() { tensorSetType.Call(c, ptr, dataType) })
		}
		steps = append(steps, func() { tensorSetAllowedFormats.Call(c, ptr, 1<<layout) })
	}
	return steps
}

package trtexec

import (
	"strings"

	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// prepareModel reads --onnx, lowers it as a session does, and gives it the precision and the formats
// that the flags ask for. It needs no builder, which is slow to start, and finds every flag that is to be refused.
func (j *job) prepareModel() error {
	j.checkFeatures()
	err := j.lowerModel()
	if refused := j.refusals(); refused != nil {
		return refused
	}
	return err
}

func (j *job) lowerModel() error {
	model, err := onnx.Load(j.given["onnx"])
	if err != nil {
		return err
	}
	if err := model.Check(); err != nil {
		return err
	}
	names, quantized := nodeNames(model), precision.HasQDQ(model)
	whole, err := compile.LowerWhole(model, j.target())
	if err != nil {
		return err
	}
	j.model, j.config.Name = whole.Model, whole.Name
	if len(whole.Refused) > 0 {
		j.timingOnly("TensorRT would not compute as ONNX defines it "+strings.Join(whole.Refused[:min(len(whole.Refused), 3)], "; nor "),
			"'puretrt run --fallback' runs such a node on the CPU.")
	}
	if _, checks := program.Signature(j.model.Outputs()).CutFlags(); checks != nil && j.has("saveEngine") {
		j.console.warn("The plan has further outputs, which a session hides, and which are above 0 if a run fails a check: %s", checks.Names())
	}
	if err := j.setPrecision(names, quantized); err != nil {
		return err
	}
	j.setFormats()
	return nil
}

// target describes the loaded release to package lower.
func (j *job) target() lower.Target {
	t := lower.Target{Version: j.lib.Version(), Has: j.lib.Has, DLAUint8: j.has("uint8AsymmetricQuantizationDLA")}
	t.ReducedPrecision = !j.has("stronglyTyped") && (j.has("fp16") || j.has("bf16") || j.has("int8") || j.has("best"))
	t.CalibratedInt8 = t.ReducedPrecision && (j.has("int8") || j.has("best"))
	plugins, _ := j.lib.Plugins() // The parser can find none that cannot be listed.
	for _, plugin := range plugins {
		t.Plugins = append(t.Plugins, plugin.Name)
	}
	return t
}

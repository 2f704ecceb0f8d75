package trtexec

import (
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// checkInputs evaluates the checks that the engine's name carries, as a session does before a run.
func (j *job) checkInputs(engine *trt.Engine, w measure.Workload) error {
	inputs := program.Signature(engine.Inputs())
	checks, err := program.ChecksInName(engine.Name(), inputs)
	if len(checks) == 0 {
		return err
	}
	facts := make([]onnx.InputFacts, len(inputs))
	for i, in := range inputs {
		t := w.Inputs[in.Name]
		facts[i] = onnx.InputFacts{Shape: t.Shape(), Least: math.NaN(), Greatest: math.NaN()}
		if raw := w.Raw[in.Name]; len(raw) == len(t.Bytes()) {
			t = tensor.FromBytes(t.DataType(), raw, t.Shape()...)
		}
		for _, check := range checks {
			if !slices.Contains(check.Inputs, i) {
				continue
			}
			if failure := check.FloatFailure(in.Name, check.FindFloats(t.DataType(), t.Bytes())); failure != "" {
				return j.failedCheck(failure)
			}
		}
		if len(t.Bytes()) == 0 || t.DataType() != tensor.TypeInt32 && t.DataType() != tensor.TypeInt64 {
			continue
		}
		values, err := measure.ValuesAs[int64](t)
		if err != nil {
			return err
		}
		facts[i].Least, facts[i].Greatest = float64(slices.Min(values)), float64(slices.Max(values))
	}
	for _, check := range checks {
		if failure := check.Failure(inputs, facts); failure != "" {
			return j.failedCheck(failure)
		}
	}
	return nil
}

// checkFlags reads the outputs that the checks in the graph have set in the last run, and returns the other tensors.
func (j *job) checkFlags(b *trt.Bindings, tensors []trt.TensorBinding) (own []trt.TensorBinding, err error) {
	for _, t := range tensors {
		_, message, isFlag := program.ParseFlag(t.Name)
		if !isFlag {
			own = append(own, t)
			continue
		}
		flag, err := b.Read(t.Name)
		if err != nil {
			return nil, err
		}
		values, err := measure.ValuesAs[float32](flag)
		if err == nil && (len(values) != 1 || !(values[0] <= 0)) {
			err = j.failedCheck(message)
		}
		if err != nil {
			return nil, err
		}
	}
	return own, nil
}

// failedCheck is an error unless the inputs are generated and the outputs are never seen.
func (j *job) failedCheck(message string) error {
	if j.has("loadInputs") || j.showsOutputs() != "" {
		return fmt.Errorf("the outputs would be wrong: %s (see --shapes and --loadInputs)", message)
	}
	j.console.warn("With these inputs the outputs are wrong, and only the times count: %s.", message)
	return nil
}

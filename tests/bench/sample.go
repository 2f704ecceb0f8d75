package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// The largest error of a result, as a fraction of the reference's length. An error of 0.045 is a cosine of 0.999.
const (
	toleranceTF32 = 0.005
	toleranceFP16 = 0.045
)

// sample is the inputs of a model that has one float32 output, and the reference for that output.
type sample struct {
	inputs    tensor.Map
	output    string
	want      []float32
	tolerance float64
}

// readSample reads a data set that tests/models/make.py wrote.
func readSample(folder string, set int) (sample, error) {
	dir := filepath.Join(folder, fmt.Sprint("test_data_set_", set))
	read := func(file string) (string, tensor.Tensor, error) {
		data, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			return "", tensor.Tensor{}, err
		}
		return onnx.ParseTensor(data)
	}
	output, want, err := read("output_0.pb")
	if err != nil {
		return sample{}, err
	}
	s := sample{inputs: tensor.Map{}, output: output, tolerance: toleranceFP16}
	for i := 0; ; i++ {
		name, t, err := read(fmt.Sprintf("input_%d.pb", i))
		if i > 0 && os.IsNotExist(err) {
			break
		} else if err != nil {
			return sample{}, err
		}
		s.inputs[name] = t
	}
	s.want, err = tensor.Data[float32](want)
	return s, err
}

// input returns an input in the type that an engine takes.
func (s sample) input(info tensor.Info) (tensor.Tensor, error) {
	from, ok := s.inputs[info.Name]
	if !ok {
		return from, fmt.Errorf("the data set has no input %q", info.Name)
	}
	to := tensor.Zeros(info.DataType, from.Shape()...)
	return to, tensor.Convert(to, from)
}

func (s sample) check(got []float32) error {
	if len(got) != len(s.want) {
		return fmt.Errorf("wrong result: %s has %d values, not %d", s.output, len(got), len(s.want))
	}
	return s.checkPart(got, 0, len(got))
}

func (s sample) checkPart(got []float32, from, to int) error {
	var off, length float64
	for i := from; i < to; i++ {
		d, w := float64(got[i]-s.want[i]), float64(s.want[i])
		off += d * d
		length += w * w
	}
	if e := math.Sqrt(off / length); e > s.tolerance || math.IsNaN(e) {
		return fmt.Errorf("wrong result: %s has a relative error of %.3g, above %g", s.output, e, s.tolerance)
	}
	return nil
}

// checkMap checks a call's result. With ends, only the length and the values at both ends of a long
// one are checked, so that checking does not slow the traffic.
func (s sample) checkMap(outputs tensor.Map, ends bool) error {
	got, err := tensor.Data[float32](outputs[s.output])
	if err != nil {
		return err
	}
	const end = 512
	if n := len(got); ends && n == len(s.want) && n > 2*end {
		return cmp.Or(s.checkPart(got, 0, end), s.checkPart(got, n-end, n))
	}
	return s.check(got)
}

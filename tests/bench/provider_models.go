package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/puretrt/puretrt/internal/compile/precision/precisiontest"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// workload is an ONNX model in FP32, for the rows beside the CUDA provider.
type workload struct {
	title, model string
	sample       sample
	profiles     []trt.Profile
	// unsupported are the operators that are kept from every line of TensorRT, since some lack them.
	unsupported []string
	onCPU       bool // of the fallback
	target      float64
}

// workload describes a workload. An error says what the host lacks.
func (b *bench) workload(ctx context.Context, name string) (*workload, error) {
	switch name {
	case "deformable":
		return b.deformable(ctx)
	case "piper", "piper-cpu":
		return b.piper(ctx, name != "piper")
	}
	p, err := b.modelPlan(name, "")
	if err != nil {
		return nil, err
	}
	title := map[string]string{"resnet50": "ResNet-50", "minilm": "MiniLM"}[name]
	p.sample.tolerance = 2 * toleranceTF32
	return &workload{title: title, model: p.model, sample: p.sample, profiles: []trt.Profile{p.profile}, target: 1}, nil
}

// piper is the voice en_US-ljspeech-medium, without its noise. No duration of its phonemes
// is so near a whole number that TF32 could round it the other way, and change the sound's length.
func (b *bench) piper(ctx context.Context, onCPU bool) (*workload, error) {
	if b.models == "" {
		return nil, errNoModels
	}
	ids := make([]int64, 101)
	for i := 1; i < len(ids); i += 2 {
		ids[i] = int64(14 + (5*i+8)%24)
	}
	w := &workload{title: "The piper voice", model: filepath.Join(b.models, "piper", "model.onnx"), onCPU: onCPU, target: 1}
	w.sample = sample{output: "output", tolerance: 0.1, inputs: tensor.Map{
		"input": tensor.Of(ids, 1, int64(len(ids))), "input_lengths": tensor.Of([]int64{int64(len(ids))}, 1), "scales": tensor.Of([]float32{0, 1, 0}, 3),
	}}
	return w, w.findReference(ctx)
}

// deformable is a residual network with a deformable convolution in each block.
func (b *bench) deformable(ctx context.Context) (*workload, error) {
	const batch, channels, blocks = 4, 128, 8
	g := onnxtest.New().Opset("", 19).Input("x", tensor.TypeFloat32, batch, 3, 224, 224)
	seed, pads := uint64(0), onnxtest.Attr("pads", []int{1, 1, 1, 1})
	weight := func(out, in, size int64) string {
		seed++
		name := fmt.Sprint("weight", seed)
		g.Init(name, precisiontest.Random(seed, float32(1/math.Sqrt(float64(in*size*size))), out, in, size, size))
		return name
	}
	g.Node("Conv", "x "+weight(channels, 3, 4), "block0", onnxtest.Attr("strides", []int{4, 4}))
	for i := range blocks {
		in, out := fmt.Sprint("block", i), fmt.Sprint("block", i+1)
		g.Node("Conv", in+" "+weight(channels, channels, 3), in+"conv", pads).Node("Relu", in+"conv", in+"relu").
			Node("Conv", in+"relu "+weight(18, channels, 3), in+"offsets", pads).
			Node("DeformConv", in+"relu "+weight(channels, channels, 3)+" "+in+"offsets", in+"deformed", pads).
			Node("Add", in+" "+in+"deformed", in+"sum").Node("Relu", in+"sum", out)
	}
	g.Node("GlobalAveragePool", fmt.Sprint("block", blocks), "y").Output("y", tensor.TypeFloat32, batch, channels, 1, 1)
	w := &workload{title: "A network with 8 DeformConv", model: filepath.Join(b.plans, "deformable.onnx"), unsupported: []string{"DeformConv"}, target: 1.05}
	w.sample = sample{output: "y", tolerance: toleranceTF32, inputs: tensor.Map{"x": precisiontest.Random(0, 1, batch, 3, 224, 224)}}
	if err := os.WriteFile(w.model, g.Bytes(), 0o600); err != nil {
		return nil, err
	}
	return w, w.findReference(ctx)
}

// findReference runs the model on the CPU.
func (w *workload) findReference(ctx context.Context) error {
	model, err := onnx.Load(w.model)
	if err != nil {
		return err
	}
	s, err := ort.NewSession(ctx, model)
	if err != nil {
		return err
	}
	defer s.Close() //nolint:errcheck // That cannot fail on the CPU.
	out, err := s.Run(ctx, w.sample.inputs)
	if err != nil {
		return err
	}
	w.sample.want, err = tensor.Data[float32](out[w.sample.output])
	return err
}

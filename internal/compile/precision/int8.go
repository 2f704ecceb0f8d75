package precision

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// quantize puts QuantizeLinear and DequantizeLinear before the products of
// the main graph. Weights stay float and pass through both nodes, because
// TensorRT 8.6 takes no INT8 constants.
func (e *editor) quantize(ranges map[string]float32, stats *Stats) error {
	for _, name := range slices.Sorted(maps.Keys(ranges)) {
		if r := float64(ranges[name]); r < 0 || math.IsNaN(r) || math.IsInf(r, 0) {
			return fmt.Errorf("the table gives %q the range %v: a range must be finite and not negative; calibrate again", name, r)
		}
	}
	if HasQDQ(e.model) {
		return ErrHasQDQ
	}
	g := e.model.IndexTypes()
	chosen := map[*onnx.Node]bool{}
	unlisted := map[*onnx.Value]bool{}
	example := ""
	inBodies := slices.DeleteFunc(g.AllNodes(), func(n *onnx.Node) bool { return n.Graph == g })
	for _, n := range slices.Concat(g.Nodes, inBodies) {
		operands := activationOperands(n)
		covered := len(operands) > 0
		for _, v := range operands {
			// Calibration cannot see inside a body, so a listed name there is another tensor's.
			if n.Graph != g || ranges[v.Name] == 0 {
				covered, unlisted[v] = false, true
				example = cmp.Or(example, v.Name)
			}
		}
		if covered {
			chosen[n] = true
		}
	}
	stats.Quantized, stats.Unlisted = len(chosen), len(unlisted)
	switch {
	case len(chosen) == 0 && example == "":
		return fmt.Errorf("%w: it has none on float32 data, so INT8 cannot apply", ErrNoMatch)
	case len(chosen) == 0:
		return fmt.Errorf("%w: its %d entries give no range for %q, for one; calibrate this model", ErrNoMatch, len(ranges), example)
	}
	if err := e.insertQDQ(g, chosen, ranges); err != nil {
		return err
	}
	if e.opset < 13 {
		return e.raiseOpset()
	}
	return nil
}

// activationOperands returns the inputs that need a range if n is to be quantized.
func activationOperands(n *onnx.Node) []*onnx.Value {
	if !productOps[n.Op()] || !isFloat(n.Operand(0)) || !isFloat(n.Operand(1)) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.In[:2]), func(v *onnx.Value) bool { return v.Data() != nil })
}

func (e *editor) insertQDQ(g *onnx.Graph, chosen map[*onnx.Node]bool, ranges map[string]float32) error {
	var nodes []*onnx.NodeProto
	pair := func(name string, scales []float32, axis int) string {
		var dims []int64
		if axis >= 0 {
			dims = []int64{int64(len(scales))}
		}
		scale, zero := e.Fresh(name+"_scale"), e.Fresh(name+"_zero")
		g.Proto.Initializer = append(g.Proto.Initializer,
			floatTensor(scale, dims, scales...), onnx.NewTensor(zero, tensor.Zeros(tensor.TypeInt8, dims...)))
		for _, step := range [][2]string{{"QuantizeLinear", "_int8"}, {"DequantizeLinear", "_dequantized"}} {
			out := e.Fresh(name + step[1])
			n := e.NewNode(step[0], []string{name, scale, zero}, out)
			if axis >= 0 {
				n.SetAttr(onnx.IntAttr("axis", int64(axis)))
			}
			nodes, name = append(nodes, n), out
		}
		return name
	}
	done := map[*onnx.Value]string{}
	for _, n := range g.Nodes {
		for i := 0; i < 2 && chosen[n]; i++ {
			v := n.In[i]
			if v.Data() == nil {
				if done[v] == "" {
					done[v] = pair(v.Name, []float32{scaleFor(ranges[v.Name])}, -1)
				}
				n.Input[i] = done[v]
				continue
			}
			// Each user of shared weights gets its own pair: TensorRT fuses
			// a pair into one layer only, and the axes may differ.
			v = v.Through("Identity")
			axis := channelAxis(n, i, len(v.Constant.GetDims()))
			scales, err := e.weightScales(v, axis)
			if err != nil {
				return err
			}
			n.Input[i] = pair(v.Name, scales, axis)
			// Line 8 takes the kernel's shape from the weights only if they are an initializer.
			if dims := v.Constant.GetDims(); i == 1 && strings.HasPrefix(n.Op(), "Conv") && len(dims) > 2 && n.Attr("kernel_shape") == nil {
				n.SetAttr(onnx.IntsAttr("kernel_shape", dims[2:]...))
			}
		}
		nodes = append(nodes, n.NodeProto)
	}
	g.Proto.Node = nodes
	return nil
}

// channelAxis returns the axis of the output channels in operand i, or -1
// where TensorRT takes only one scale.
func channelAxis(n *onnx.Node, i, rank int) int {
	switch {
	case i == 0 || rank < 2:
		return -1
	case n.Op() == "Conv":
		return 0
	case n.Op() == "ConvTranspose" && n.Attr("group").GetI() <= 1:
		return 1
	case n.Op() == "Gemm" && n.Attr("transB").GetI() != 0:
		return 0
	case n.Op() != "ConvTranspose" && rank == 2:
		return 1
	}
	return -1
}

func (e *editor) weightScales(v *onnx.Value, axis int) ([]float32, error) {
	count := v.Constant.Info().Shape.Len()
	if count == 0 {
		return nil, fmt.Errorf("the weights %q are empty", v.Name)
	}
	channels, run := int64(1), count // run: consecutive elements of one channel
	if dims := v.Constant.GetDims(); axis >= 0 {
		channels, run = dims[axis], tensor.Shape(dims[axis+1:]).Len()
	}
	var scales []float32 // grown as data arrives, since an external file may be short
	var channel, seen int64
	err := e.scan(v.Constant, func(chunk []float32) {
		for _, x := range chunk {
			if channel == int64(len(scales)) {
				scales = append(scales, 0)
			}
			scales[channel] = max(scales[channel], x, -x)
			if seen++; seen == run {
				seen, channel = 0, (channel+1)%channels
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for i, peak := range scales {
		if !(peak <= math.MaxFloat32) {
			return nil, fmt.Errorf("the weights %q hold %v, which INT8 cannot represent", v.Name, peak)
		}
		scales[i] = scaleFor(peak)
	}
	return scales, nil
}

// minScale keeps the scale of a dead channel positive, and the product of
// two scales a normal float32.
const minScale = 0x1p-60

func scaleFor(peak float32) float32 { return max(peak/127, minScale) }

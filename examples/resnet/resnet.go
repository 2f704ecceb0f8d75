package main

import (
	"cmp"
	"fmt"
	"math"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

// resnet is a network with the weights that its layers are made from.
type resnet struct {
	*builder.Network
	weights tensor.Map
	err     error // of the first weight that is missing or malformed
}

func defineResNet18(network *builder.Network, weights tensor.Map) error {
	n := &resnet{Network: network, weights: weights}
	x := n.Input("data", tensor.TypeFloat32, 1, 3, 224, 224)
	x = n.relu(n.conv(x, "conv1", "bn1", 2, 3))
	x = n.Pooling(x, builder.PoolingMax, []int64{3, 3}, &builder.PoolingOptions{Stride: []int64{2, 2}, Padding: []int64{1, 1}})
	for stage, stride := range []int64{1, 2, 2, 2} {
		x = n.block(x, fmt.Sprintf("layer%d.0", stage+1), stride)
		x = n.block(x, fmt.Sprintf("layer%d.1", stage+1), 1)
	}
	x = n.Reduce(builder.ReduceAvg, x, &builder.ReduceOptions{Axes: []int{2, 3}, KeepDims: true})
	x = n.Shuffle(x, &builder.ShuffleOptions{Shape: []int64{0, -1}})
	x = n.MatrixMultiply(x, n.Constant(weights["fc.weight"]), &builder.MatrixMultiplyOptions{TransposeB: true})
	n.Output("logits", n.ElementWise(builder.OpSum, x, n.Constant(weights["fc.bias"])))
	return cmp.Or(n.err, n.Err())
}

// block is two convolutions, and a shortcut around them.
func (n *resnet) block(x *builder.Tensor, name string, stride int64) *builder.Tensor {
	// TensorRT 8.6 fuses the sum into whichever of its two convolutions was added first, and the 1x1 one takes it faster.
	shortcut := x
	if stride > 1 {
		shortcut = n.conv(x, name+".downsample.0", name+".downsample.1", stride, 0)
	}
	y := n.relu(n.conv(x, name+".conv1", name+".bn1", stride, 1))
	y = n.conv(y, name+".conv2", name+".bn2", 1, 1)
	return n.relu(n.ElementWise(builder.OpSum, y, shortcut))
}

func (n *resnet) relu(x *builder.Tensor) *builder.Tensor {
	return n.Activation(x, builder.ActivationReLU, nil)
}

// conv is a convolution with its batch normalization folded into the weights, as exporters do it.
func (n *resnet) conv(x *builder.Tensor, name, norm string, stride, padding int64) *builder.Tensor {
	const epsilon = 1e-5
	channels := n.weights[norm+".weight"].Shape()
	gamma, beta := n.floats(norm+".weight", channels), n.floats(norm+".bias", channels)
	mean, variance := n.floats(norm+".running_mean", channels), n.floats(norm+".running_var", channels)
	shape := n.weights[name+".weight"].Shape()
	kernel, bias := n.floats(name+".weight", shape), make([]float32, len(gamma))
	for c := range bias {
		factor := gamma[c] / float32(math.Sqrt(float64(variance[c])+epsilon))
		bias[c] = beta[c] - mean[c]*factor
		size := len(kernel) / len(bias)
		for i := range size {
			kernel[c*size+i] *= factor
		}
	}
	x = n.Convolution(x, tensor.Of(kernel, shape...), &builder.ConvolutionOptions{
		Bias: tensor.Of(bias, channels...), Stride: []int64{stride, stride}, Padding: []int64{padding, padding},
	})
	x.Layer().SetName(name)
	return x
}

// floats returns a copy of a weight, which must have the given shape.
func (n *resnet) floats(name string, shape tensor.Shape) []float32 {
	values := make([]float32, shape.Len())
	if err := tensor.Convert(tensor.Of(values, shape...), n.weights[name]); err != nil && n.err == nil {
		n.err = fmt.Errorf("the weight %s: %w", name, err)
	}
	return values
}

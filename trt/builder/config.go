package builder

import (
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Config says how to build a plan. The zero value builds a model whose inputs
// have fixed shapes, with TensorRT's defaults, for the builder's GPU.
//
// Ranges, Calibrator, LayerNormFP32, FP32Layers and Formats change the network
// for good. To build with others afterwards, parse the model again.
//
// Some fields are not on every line:
//   - OptimizationLevel, AuxStreams, VersionCompatible, ExcludeLeanRuntime, EmbedPlugins and
//     HardwareCompatible need 8.6 or later. Without HardwareCompatible, RTX builds for the GPU
//     present or, if it supports none here, for all from Ampere on.
//   - FP16, INT8, Ranges, Calibrator, LayerNormFP32, FP32Layers and the types in Formats need line
//     8 or 10, and BF16 line 10. The network must not be strongly typed. A constant that Ranges
//     leaves out gets its largest magnitude.
//   - CUBLAS, CUBLAS_LT and CUDNN in TacticSources are on lines 8 and 10. Name one for a plugin
//     that takes TensorRT's handle for it.
//   - StripWeights needs line 10 or later, and WeightStreaming 10.1. RTX has both, and needs a
//     CUDA driver to strip weights or to be Refittable.
//   - RTX has no DLA and no TimingCache.
type Config struct {
	// Profiles are the ranges of shapes that the plan takes. A network with a
	// dynamic input or a shape tensor among its inputs needs at least one.
	Profiles []trt.Profile

	// OptimizationLevel trades build time for speed, from 0 to 5. Nil is TensorRT's default, 3.
	OptimizationLevel *int
	// TimingRuns is the number of runs over which a kernel's time is averaged. Zero is TensorRT's default. RTX times no kernels.
	TimingRuns int
	// AuxStreams is the most extra streams that the engine may run on. Nil leaves it to TensorRT.
	AuxStreams *int
	// Workspace is the most scratch memory, in bytes, that a layer may use. Zero is all of the GPU's.
	Workspace int64
	// Sparsity allows kernels for weights that are 2:4 sparse.
	Sparsity bool
	// TacticSources turns kernel libraries on and off, as in "+CUDNN,-JIT_CONVOLUTIONS".
	// The names are CUBLAS, CUBLAS_LT and CUDNN, which are off by default, and
	// EDGE_MASK_CONVOLUTIONS and JIT_CONVOLUTIONS, which are on.
	TacticSources string

	// NoTF32 keeps float32 products at full precision. By default their factors are rounded to 10 bits.
	NoTF32 bool
	// FP16, BF16 and INT8 allow kernels in those types. They need a network that
	// is not strongly typed, and so line 8 (which has no BF16) or line 10. INT8
	// also needs exactly one of Ranges, Calibrator and a quantized model.
	FP16, BF16, INT8 bool
	// Ranges gives, by tensor name, the magnitude that INT8's 127 stands for.
	// Tensors with no range, or a zero one, stay in floating point.
	Ranges map[string]float32
	// Calibrator finds the ranges from sample inputs.
	Calibrator *Calibrator
	// LayerNormFP32 keeps a power, the reduction that it feeds and the steps to its root in
	// float32, where FP16 would overflow. In a strongly typed network the model's types decide that.
	LayerNormFP32 bool
	// FP32Layers names layers to keep in float32. A layer is named after its ONNX node.
	FP32Layers []string
	// Formats sets the types and memory layouts of inputs and outputs, by name.
	Formats map[string]Format

	// VersionCompatible lets later releases run the plan. It embeds the lean
	// runtime, and so loads only with [trt.RuntimeOptions.AllowHostCode].
	VersionCompatible bool
	// ExcludeLeanRuntime leaves the lean runtime out of a version-compatible plan.
	ExcludeLeanRuntime bool
	// HardwareCompatible lets any GPU from Ampere on run the plan.
	HardwareCompatible bool
	// Refittable lets a [Refitter] change the engine's weights.
	Refittable bool
	// StripWeights leaves the weights out of the plan. The engine must be refitted
	// before it runs, and unless it is Refittable, with the very same weights.
	StripWeights bool
	// WeightStreaming lets the engine keep weights in host memory. It needs a strongly typed network.
	WeightStreaming bool
	// DLA builds for a Deep Learning Accelerator.
	DLA *DLA
	// Name is stored in the plan, for [trt.Engine.Name]. It has at most 4,095 bytes. Empty leaves the network's name as it is.
	Name string
	// DetailedLayers keeps each layer's types, formats and tactic for the engine's inspector.
	DetailedLayers bool
	// EmbedPlugins are the paths of plugin libraries to put into the plan.
	EmbedPlugins []string

	// TimingCache carries kernel timings from one build to the next.
	TimingCache *TimingCache
	// Progress is told of each phase and step, one call at a time, from any goroutine.
	Progress func(ProgressEvent)
	// OnSettings is given the settings, as read back from TensorRT, just before the build.
	OnSettings func(Settings)
	// Parallel lets the build run beside other builders' builds. By default a
	// process makes one at a time: they disturb one another's timings, and crash some releases.
	Parallel bool
}

// Format is how an input or output lies in memory.
type Format struct {
	// DataType replaces the model's type, unless it is zero. A strongly typed
	// network allows no change. Int8 needs Config.INT8 and a range for the tensor.
	DataType tensor.DataType
	// Layout is "LINEAR" (row-major, and the default), "CHW2", "CHW4", "HWC8",
	// "CHW16", "CHW32", "HWC" or another of TensorRT's tensor formats.
	Layout string
}

// DLA says how to use a Deep Learning Accelerator.
type DLA struct {
	Core int
	// GPUFallback runs on the GPU the layers that the accelerator cannot run.
	GPUFallback bool
	// The limits of its memory pools, in bytes. Zero is TensorRT's default.
	SRAM, LocalDRAM, GlobalDRAM int64
}

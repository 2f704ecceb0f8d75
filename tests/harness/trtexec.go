package harness

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

// TrtexecLine is a command line of a kind that users of trtexec post.
type TrtexecLine struct {
	Flags string
	// OnRTX is a part of what it prints on TensorRT for RTX.
	OnRTX string
}

// TrtexecLines work on every line of TensorRT, in a folder that [WriteTrtexecModels] has filled.
var TrtexecLines = []TrtexecLine{
	{"--onnx=fixed.onnx --saveEngine=m.plan", "Engine built"},
	{"--onnx=fixed.onnx --saveEngine=m.plan --fp16", "fp16 in 4 nodes"},
	{"--explicitBatch --onnx=fixed.onnx --saveEngine=m.plan", "--explicitBatch has nothing to do"},
	{"--onnx=fixed.onnx --saveEngine=m.plan --workspace=2048 --fp16 --verbose", "Workspace: 2048 MiB"},
	{"--onnx=fixed.onnx --saveEngine=m.plan --explicitBatch --inputIOFormats=fp16:chw --outputIOFormats=fp16:chw --fp16", "fp16 in 4 nodes"},
	{"--onnx=fixed.onnx --fp16 --memPoolSize=workspace:1024MiB --buildOnly --saveEngine=m.plan", "taken as --skipInference"},
	{"--onnx=fixed.onnx --int8 --useSpinWait", "int8 in 2"},
	{"--onnx=fixed.onnx --int8 --fp16 --calib=calib.cache --saveEngine=m.plan", "int8 in 2"},
	{"--onnx=fixed.onnx --best --useCudaGraph --noDataTransfers --separateProfileRun --dumpProfile", "timing only"},
	{"--onnx=fixed.onnx --best --saveEngine=m.plan", "leaves INT8 out"},
	{"--onnx=fixed.onnx --fp16 --timingCacheFile=timing.cache --avgTiming=2 --minTiming=1 --saveEngine=m.plan", "times no kernels"},
	{"--onnx=fixed.onnx --fp16 --precisionConstraints=obey --layerPrecisions=/fc/Gemm:fp32 --layerOutputTypes=/fc/Gemm:fp32", "1 kept in fp32"},
	{"--onnx=fixed.onnx --fp16 --precisionConstraints=prefer --layerPrecisions=*:fp16,/stem/*:fp32 --saveEngine=m.plan", "2 kept in fp32"},
	{"--onnx=fixed.onnx --int8 --fp16 --calib=calib.cache --precisionConstraints=obey --layerPrecisions=/fc/Gemm:fp16", "int8 in 1"},
	{"--onnx=fixed.onnx --useRuntime=full --precisionConstraints=obey --allowGPUFallback --sparsity=enable --inputIOFormats=fp32:chw", "that is the default"},
	{"--onnx=fixed.onnx --workspace=512 --tacticSources=-cublasLt,+cublas --noTF32 --saveEngine=m.plan", "kernels of its own"},
	{"--onnx=fixed.onnx --fp16 --heuristic --nvtxMode=verbose --noBuilderCache --directIO --streams=2", "--profilingVerbosity=detailed"},
	{"--onnx=fixed.onnx --stronglyTyped --maxAuxStreams=0 --profilingVerbosity=detailed --saveEngine=m.plan", "Strongly typed: true"},
	{"--onnx=dynamic.onnx --minShapes=input:1x3x8x8 --optShapes=input:4x3x8x8 --maxShapes=input:16x3x8x8 --fp16 --saveEngine=m.plan", "input=1x3x8x8+4x3x8x8+16x3x8x8"},
	{"--onnx=dynamic.onnx --explicitBatch --shapes='input':2x3x8x8 --workspace=1024 --fp16", "input=2x3x8x8"},
	{"--onnx=dynamic.onnx --maxBatch=8 --batch=4 --saveEngine=m.plan", "input=1x3x8x8+4x3x8x8+8x3x8x8"},
	{"--bf16 --fp16 --onnx=dynamic.onnx --optShapes=input:2x3x8x8 --tacticSources=-CUDNN,-CUBLAS,-CUBLAS_LT --preview=+fasterDynamicShapes0805", "that is FP16"},
	{"--onnx=dynamic.onnx --int8 --calib=calib.cache --shapes=input:2x3x8x8 --optShapesCalib=input:1x3x8x8 --saveEngine=m.plan", "int8 in 2"},
	{"--onnx=quantized.onnx --int8 --fp16 --saveEngine=m.plan", "Engine built"},
	{"--onnx=quantized.onnx --best --explicitPrecision --saveEngine=m.plan", "always obeyed"},
	{"--onnx=text.onnx --minShapes=input_ids:1x1 --optShapes=input_ids:2x8 --maxShapes=input_ids:4x16 --fp16 --memPoolSize=workspace:2G --saveEngine=m.plan", "fp16 in"},
	{"--onnx=text.onnx --shapes=input_ids:1x8 --inputIOFormats=int32:chw --outputIOFormats=fp16:chw --fp16 --saveEngine=m.plan", "fp16 in"},
	{"--onnx=text.onnx --shapes=input_ids:1x8 --fp16 --precisionConstraints=obey --layerPrecisions=/act/Gelu:fp32", "kept in fp32"},
}

// WriteTrtexecModels writes the files that [TrtexecLines] name. The text model has operators that only recent parsers know.
func WriteTrtexecModels(t testing.TB, dir string) {
	weights := func(shape ...int64) tensor.Tensor {
		values := make([]float32, tensor.Shape(shape).Len())
		for i := range values {
			values[i] = float32(math.Sin(float64(i*i)) / 8)
		}
		return tensor.Of(values, shape...)
	}
	classifier := func(batch any, quantized bool) []byte {
		g := onnxtest.New().Input("input", tensor.TypeFloat32, batch, 3, 8, 8).Init("w", weights(8, 3, 5, 5)).Init("fc", weights(128, 8))
		operands := "input w"
		if quantized {
			g.Init("scale", tensor.Of([]float32{1.0 / 127})).Init("zero", tensor.Of([]int8{0}))
			for _, name := range []string{"input", "w"} {
				g.Node("QuantizeLinear", name+" scale zero", name+"q").Node("DequantizeLinear", name+"q scale zero", name+"dq")
			}
			operands = "inputdq wdq"
		}
		return g.Node("Conv", operands, "conv").Named("/stem/Conv").Node("Relu", "conv", "relu").Named("/stem/Relu").
			Node("Flatten", "relu", "flat").Node("Gemm", "flat fc", "output").Named("/fc/Gemm").Output("output", tensor.TypeFloat32, batch, 8).Bytes()
	}
	text := onnxtest.New().Opset("", 23).Input("input_ids", tensor.TypeInt64, "batch", "length").Init("table", weights(100, 16)).Init("w", weights(16, 16)).
		Init("gain", weights(16)).Node("Gather", "table input_ids", "rows").Node("RMSNormalization", "rows gain", "normal").Node("MatMul", "normal w", "product").
		Node("Gelu", "product", "output").Named("/act/Gelu").Output("output", tensor.TypeFloat32, "batch", "length", 16)
	for name, data := range map[string][]byte{
		"fixed.onnx": classifier(1, false), "dynamic.onnx": classifier("batch", false), "quantized.onnx": classifier(1, true), "text.onnx": text.Bytes(),
		"calib.cache": []byte("TRT-8601-EntropyCalibration2\ninput: 3c010204\nconv: 3c810204\nrelu: 3c810204\nflat: 3c810204\noutput: 3c810204\n"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}

//go:build linux && !puretrt_static

package fake

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness/ctable"
)

func floats(b []byte) []float32 {
	f := make([]float32, len(b)/4)
	_, _ = binary.Decode(b, binary.LittleEndian, f)
	return f
}

func npy(t *testing.T, name string) []byte {
	b := testdata(t, name)
	return b[10+binary.LittleEndian.Uint16(b[8:]):]
}

func TestMLP(t *testing.T) {
	eachLine(t, func(l line) {
		context := l.open(l.builder().plan(testdata(t, "mlp.onnx")))
		want := npy(t, "mlp-y.npy")
		l.bind(context, "x", npy(t, "mlp-x.npy"))
		y := l.bind(context, "y", make([]byte, len(want)))
		l.run(context, l.stream())
		require.InDeltaSlice(l, floats(want), floats(y), 1e-6)
	})
}

func ten(t *testing.T) line { return newGPU(t).line(Versions()[1]) }

func double() []byte {
	return onnxtest.New().Input("x", tensor.TypeFloat32, 2).Init("w", tensor.Of([]float32{2}, 1)).
		Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, 2).Bytes()
}

// A misspelt method would otherwise show only as an abort in some other package's test.
func TestEveryMethodFillsASlot(t *testing.T) {
	var slots string
	for _, v := range Versions() {
		table, err := abi.Resolve(v, false)
		require.NoError(t, err)
		slots += string(ctable.Header(table))
	}
	names, _ := fs.Glob(sources, "c/nvinfer/*.c")
	require.NotEmpty(t, names)
	for _, name := range names {
		code, _ := sources.ReadFile(name)
		for _, method := range regexp.MustCompile(`\b[VI][A-Z][a-z]\w+_[a-z]\w+`).FindAllString(string(code), -1) {
			require.True(t, strings.Contains(slots, "SLOT_"+method+" "), "%s: %s", name, method)
		}
	}
}

func TestOperators(t *testing.T) {
	i64 := func(v ...int64) tensor.Tensor { return tensor.Of(v, int64(len(v))) }
	type graph = onnxtest.Graph
	for name, c := range map[string]struct {
		nodes func(*graph)
		want  []float32
	}{
		"broadcast": {func(g *graph) {
			g.Init("w", tensor.Of([]float32{1, 2}, 2, 1)).Node("Div", "x w", "a").Node("Neg", "a", "b").Node("Abs", "b", "y")
		}, []float32{1, 2, 1.5, 2}},
		"matmul":  {func(g *graph) { g.Node("MatMul", "x x", "y") }, []float32{7, 10, 15, 22}},
		"gemm":    {func(g *graph) { g.Node("Gemm", "x x x", "y", onnxtest.Attr("transA", 1)) }, []float32{11, 16, 17, 24}},
		"gather":  {func(g *graph) { g.Init("i", i64(-1, 0)).Node("Gather", "x i", "y", onnxtest.Attr("axis", 1)) }, []float32{2, 1, 4, 3}},
		"sum":     {func(g *graph) { g.Init("a", i64(0)).Node("ReduceSum", "x a", "y") }, []float32{4, 6}},
		"softmax": {func(g *graph) { g.Node("Softmax", "x", "y") }, []float32{.268941, .731059, .268941, .731059}},
		"shape":   {func(g *graph) { g.Node("Shape", "x", "s").Node("Reshape", "x s", "y") }, []float32{1, 2, 3, 4}},
		"half": {func(g *graph) {
			g.Node("Constant", "", "c", onnxtest.Attr("value_float", float32(3))).Node("Div", "x c", "a").
				Node("Cast", "a", "h", onnxtest.Attr("to", 10)).Node("Cast", "h", "y", onnxtest.Attr("to", 1))
		}, []float32{.333252, .666504, 1, 1.333008}},
	} {
		t.Run(name, func(t *testing.T) {
			l, g := ten(t), onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2)
			c.nodes(g)
			context := l.open(l.builder().plan(g.Output("y", tensor.TypeFloat32).Bytes()))
			l.bind(context, "x", raw([]float32{1, 2, 3, 4}))
			y := l.bind(context, "y", make([]byte, 4*len(c.want)))
			l.run(context, l.stream())
			require.InDeltaSlice(t, c.want, floats(y), 2e-6)
		})
	}
}

func TestProfileAndFrozenGraph(t *testing.T) {
	l := ten(t)
	b := l.builder()
	p := l.call(b.builder, "VBuilder.createOptimizationProfile")
	for selector, n := range []int64{1, 2, 2} {
		l.must(p, "VOptimizationProfile.setDimensions", "input:0", selector, l.dims(n, 2))
		l.must(p, "VOptimizationProfile.setDimensions", "input:1", selector, l.dims(n, 2))
	}
	l.call(b.config, "VBuilderConfig.addOptimizationProfile", p)
	context, stream := l.open(b.plan(testdata(t, "colon-names.onnx"))), l.stream()
	require.False(t, l.ok(context, "VExecutionContext.setInputShape", "input:0", l.dims(3, 2)))
	l.must(context, "VExecutionContext.setInputShape", "input:0", l.dims(1, 2))
	l.must(context, "VExecutionContext.setInputShape", "input:1", l.dims(1, 2))
	l.bind(context, "input:0", raw([]float32{1, 2}))
	l.bind(context, "input:1", raw([]float32{10, 30}))
	y := l.bind(context, "scores/out:0", make([]byte, 8))
	l.run(context, stream)
	exec, code := l.capture(stream, func() { l.must(context, "VExecutionContext.enqueueV3", stream) })
	require.Zero(t, code)

	clear(y)
	l.bind(context, "input:0", raw([]float32{0, 0}))
	l.do("cudaGraphLaunch", exec, stream)
	l.do("cudaStreamSynchronize", stream)
	require.Equal(t, []float32{9, 28}, floats(y))
}

func TestShapeTensor(t *testing.T) {
	eachLine(t, func(l line) {
		b, set, shape := l.builder(), "setShapeValuesV2", raw([]int64{2, 3})
		if l.is(abi.Line8) {
			set, shape = "setShapeValues", raw([]int32{2, 3})
		}
		p := l.call(b.builder, "VBuilder.createOptimizationProfile")
		for selector := range 3 {
			l.must(p, "VOptimizationProfile."+set, "shape", selector, shape, 2)
		}
		l.call(b.config, "VBuilderConfig.addOptimizationProfile", p)
		context, x := l.open(b.plan(testdata(t, "reshape-by-input.onnx"))), raw([]float32{0, 1, 2, 3, 4, 5})
		l.bind(context, "x", x)
		values, y := l.bind(context, "shape", shape), l.bind(context, "y", make([]byte, 24))
		l.run(context, l.stream())
		require.Equal(l, x, y)
		values[0] = 6
		require.False(l, l.ok(context, "VExecutionContext.enqueueV3", l.stream()))
	})
}

func TestDataDependentOutput(t *testing.T) {
	l := ten(t)
	context, stream, y := l.open(l.builder().plan(testdata(t, "nonzero.onnx"))), l.stream(), l.pinned(make([]byte, 16))
	var dims []byte
	l.must(context, "VExecutionContext.setOutputAllocator", "y", l.implement("IOutputAllocator", map[string]any{
		"reallocateOutputAsync": func() uintptr { return y },
		"notifyShape":           func(_, _, d uintptr) { dims = bytes.Clone(memory(d, 72)) },
	}))
	l.bind(context, "x", raw([]float32{0, 3, 0, 5}))
	l.run(context, stream)
	require.Equal(t, l.dims(1, 2)[8:], dims[8:])
	require.Equal(t, raw([]int64{1, 3}), memory(y, 16))
	_, code := l.capture(stream, func() { require.False(t, l.ok(context, "VExecutionContext.enqueueV3", stream)) })
	require.Equal(t, 901, code)
}

func TestUnsupportedNode(t *testing.T) {
	l := ten(t)
	parser, model, length := l.builder().parser, testdata(t, "unsupported-det.onnx"), make([]byte, 8)
	require.False(t, l.ok(parser, "IParser.supportsModelV2", model, len(model), 0))
	require.Equal(t, "det", text(l.call(l.call(parser, "IParser.getError", 0), "IParserError.nodeName")))
	require.EqualValues(t, 2, l.call(parser, "IParser.getNbSubgraphs"))
	require.Equal(t, raw([]int64{5, 6}), memory(l.call(parser, "IParser.getSubgraphNodes", 1, length), 16))

	pointer := testdata(t, "lfs-pointer.onnx")
	require.False(t, l.ok(l.builder().parser, "IParser.parse", pointer, len(pointer), 0))
}

func TestPlanVersions(t *testing.T) {
	g := newGPU(t)
	l8, l10, l11 := g.line(Versions()[0]), g.line(Versions()[1]), g.line(Versions()[2])
	plan, rt := l8.builder().flag("kVERSION_COMPATIBLE").plan(double()), l10.runtime()
	require.Equal(t, raw(uint64(len(plan)), []byte{8, 6, 1, 0}), plan[16:28])
	require.Zero(t, l10.load(rt, plan), "host code is off")
	l10.call(rt, "VRuntime.setEngineHostCodeAllowed", 1)
	l10.keep(l10.load(rt, plan))
	require.Zero(t, l10.load(rt, plan[:len(plan)-1]))
	require.Zero(t, l10.load(rt, l8.builder().plan(double())))
	require.Zero(t, l8.load(l8.runtime(), testdata(t, "mlp-8.6.0-sm90.plan")))
	require.Zero(t, l11.load(l11.runtime(), plan))
	require.Contains(t, l11.log.String(), "Version tag does not match")

	SetPlanPadding(1 << 31)
	l10.keep(l10.load(rt, l10.builder().plan(double())))
}

func TestStripRefitAndInspect(t *testing.T) {
	l := ten(t)
	b, model := l.builder().flag("kSTRIP_PLAN"), double()
	l.call(b.config, "VBuilderConfig.setProfilingVerbosity", 2)
	engine := l.keep(l.load(l.runtime(), b.plan(model)))
	context, stream := l.context(engine), l.stream()
	l.bind(context, "x", raw([]float32{1, 2}))
	y := l.bind(context, "y", make([]byte, 8))
	require.False(t, l.ok(context, "VExecutionContext.enqueueV3", stream))
	l.violates("never refitted")

	parser := l.onnx("createNvOnnxParserRefitter_INTERNAL", l.keep(l.core("createInferRefitter_INTERNAL", engine, l.logger, 0)), l.logger, 0)
	l.must(parser, "IParserRefitter.refitFromBytes", model, len(model), 0)
	l.call(parser, "IParserRefitter.~delete")
	l.run(context, stream)
	require.Equal(t, []float32{2, 4}, floats(y))

	info := text(l.call(l.keep(l.call(engine, "VCudaEngine.createEngineInspector")), "VEngineInspector.getEngineInformation", 1))
	require.True(t, json.Valid([]byte(info)), info)
}

func TestVectorizedFormatAndExternalWeights(t *testing.T) {
	l := ten(t)
	SetIOFormat("kCHW4")
	b := l.builder()
	path := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 1, 2).External("w", tensor.Of([]float32{10, 100}, 2, 1, 1), "w.bin").
		Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, 2, 1, 2).File(t)
	model, err := os.ReadFile(path)
	require.NoError(t, err)
	require.False(t, l.ok(l.builder().parser, "IParser.parse", model, len(model), 0), "the weights are not in the working folder")
	l.must(b.parser, "IParser.parse", model, len(model), path)
	context := l.open(b.finish())
	l.bind(context, "x", raw([]float32{1, 2, 9, 9, 3, 4, 9, 9}))
	y := l.bind(context, "y", make([]byte, 32))
	l.run(context, l.stream())
	require.Equal(t, []float32{10, 200, 0, 0, 30, 400, 0, 0}, floats(y))
}

func TestCallbacks(t *testing.T) {
	l := ten(t)
	b, batches, table := l.builder().flag("kINT8"), 0, ""
	batch := l.pinned(raw([]float32{127, -1}))
	l.call(b.config, "VBuilderConfig.setInt8Calibrator", l.implement("IInt8Calibrator", map[string]any{
		"getAlgorithm":          func() int { return 2 },
		"getBatchSize":          func() int { return 1 },
		"readCalibrationCache":  func() int { return 0 },
		"writeCalibrationCache": func(_, p uintptr, n int) { table = string(memory(p, n)) },
		"getBatch": func(_, bindings uintptr) bool {
			copy(memory(bindings, 8), raw(uint64(batch)))
			batches++
			return batches == 1
		},
	}))
	plan := b.plan(double())
	require.Equal(t, "TRT-101601-EntropyCalibration2\nx: 3f800000\ny: 40000000\n", table)

	refuser := l.implement("IGpuAllocator", map[string]any{"allocateAsync": func() int { return 0 }})
	rt, rest := l.runtime(), plan
	l.keep(l.call(rt, "VRuntime.deserializeCudaEngineV2", l.implement("IStreamReaderV2", map[string]any{
		"read": func(_, to uintptr, n int, stream uintptr) int {
			l.try("cudaMemcpyAsync", to, rest, n, defaultKind, stream)
			rest = rest[n:]
			return n
		},
	})))
	require.Empty(t, rest)

	l.call(rt, "VRuntime.setGpuAllocator", refuser)
	require.Zero(t, l.load(rt, plan))
	require.Contains(t, l.log.String(), "OutOfMemory")
}

func TestTensorRTViolations(t *testing.T) {
	l := ten(t)
	plan, a, b := l.builder().plan(double()), l.stream(), l.stream()
	context := l.open(plan)
	l.bind(context, "x", make([]byte, 8))
	l.bind(context, "y", make([]byte, 7))
	l.run(context, a)
	l.violates("overrun")

	SetKernelDelay(200 * time.Millisecond)
	y := l.create("cudaMalloc", 8)
	l.must(context, "VExecutionContext.setTensorAddress", "y", y)
	l.must(context, "VExecutionContext.enqueueV3", a)
	require.Equal(t, 600, l.try("cudaStreamQuery", a))
	l.must(context, "VExecutionContext.enqueueV3", b)
	l.violates("two streams at once")
	l.do("cudaFree", y)
	l.violates("in flight")

	rt := l.core("createInferRuntime_INTERNAL", l.logger, 0)
	engine := l.load(rt, plan)
	destroy(rt)
	l.violates("wrong destruction order")
	l.do("cudaSetDevice", 1)
	destroy(engine)
	l.violates("wrong current device")
	l.do("cudaSetDevice", 0)
}

func TestBuildControls(t *testing.T) {
	l := ten(t)
	b, model, steps := l.builder(), double(), 0
	require.Zero(t, l.call(b.config, "VBuilderConfig.createTimingCache", "garbage", 7))
	l.call(b.config, "VBuilderConfig.setProgressMonitor", l.implement("IProgressMonitor", map[string]any{
		"phaseStart": func() {}, "phaseFinish": func() {},
		"stepComplete": func() bool { steps++; return steps < 3 },
	}))
	l.must(b.parser, "IParser.parse", model, len(model), 0)
	require.Zero(t, l.call(b.builder, "VBuilder.buildSerializedNetwork", b.network, b.config))
	require.Equal(t, 3, steps)
	require.Equal(t, 1, Calls("buildSerializedNetwork"))
	Fail("VBuilder.createBuilderConfig", 1, 5)
	require.Zero(t, l.call(b.builder, "VBuilder.createBuilderConfig"))
}

func TestPluginNeedsItsCreator(t *testing.T) {
	l := ten(t)
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Node("EfficientNMS_TRT", "x", "y").Output("y", tensor.TypeFloat32, 2).Bytes()
	require.NotZero(t, byte(c(t, l.dirs.Line10+"/libnvinfer_plugin.so.10", "initLibNvInferPlugins", l.logger, "")))
	plan, rt := l.builder().plan(model), l.runtime()
	l.keep(l.load(rt, plan))
	l.call(l.call(rt, "VRuntime.getPluginRegistry"), "IPluginRegistry.setParentSearchEnabled", 0)
	require.Zero(t, l.load(rt, plan))
	require.Contains(t, l.log.String(), "Cannot find plugin: EfficientNMS_TRT")
}

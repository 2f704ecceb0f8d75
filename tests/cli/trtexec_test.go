package cli_test

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

// trtexec runs a short measurement, with flags that spaces separate.
func (m *machine) trtexec(flags string) result {
	m.t.Helper()
	if !strings.Contains(flags, "--skipInference") {
		flags += " --warmUp=0 --duration=0"
	}
	return m.run(strings.Fields("trtexec " + flags)...)
}

func (r result) passes(texts ...string) result {
	r.t.Helper()
	require.Zero(r.t, r.status, r)
	assert.Regexp(r.t, `\n&&&& PASSED TensorRT.trtexec.* # puretrt trtexec --.*\n$`, r.stdout)
	return r.prints(texts...)
}

func (r result) warns(texts ...string) result {
	r.t.Helper()
	return r.fails(0, texts...)
}

type trtexecOutput struct {
	Name, Dimensions string
	Values           []float64
}

func trtexecFile[T any](m *machine, name string) (v T) {
	m.t.Helper()
	require.NoError(m.t, json.Unmarshal(m.read(name), &v))
	require.NoError(m.t, os.Remove(m.path(name)))
	return v
}

// trtexecMLP runs the flags on the sample input, and checks the output.
func (m *machine) trtexecMLP(flags string) result {
	m.t.Helper()
	m.write("x.bin", harness.Tensor(m.t, "mlp-x.npy").Bytes())
	r := m.trtexec(flags + " --loadInputs=x:x.bin --exportOutput=y.json").passes()
	got := trtexecFile[[]trtexecOutput](m, "y.json")
	require.Len(m.t, got, 1)
	assert.Equal(m.t, "y 1x10", got[0].Name+" "+got[0].Dimensions)
	assert.InDeltaSlice(m.t, harness.Floats(m.t, harness.Tensor(m.t, "mlp-y.npy")), got[0].Values, 1e-2)
	return r
}

func TestTrtexecFiles(t *testing.T) {
	eachLine(t, func(t *testing.T, m *machine, line string) {
		m.trtexec("--onnx=mlp.onnx --saveEngine=out/p --skipInference --profilingVerbosity=detailed").passes("Engine built in")
		r := m.with(fake.EnvKernelDelay + "=2").trtexecMLP("--loadEngine=out/p --iterations=6 --avgRuns=3 --percentile=50,99.9 --dumpOutput --dumpProfile " +
			"--dumpLayerInfo --exportTimes=t.json --exportProfile=p.json --exportLayerInfo=l.json --dumpRawBindingsToFile")
		r.prints("Timing trace has 6 queries", "Average on 3 runs", "] [I] Throughput: ", "GPU Compute Time: min = ", "percentile(99.9%) = ",
			"Total GPU Compute Time", "y: (1x10)", "=== Profile (6 iterations ) ===", "Layer Information:")
		if line == "11" {
			r.prints("Data transfers: Disabled", "CUDA Graph: Enabled", "Spin-wait: Enabled", "H2D Latency: min = 0 ms, max = 0 ms")
		} else {
			r.prints("Data transfers: Enabled", "CUDA Graph: Disabled", "Spin-wait: Disabled")
		}

		times := trtexecFile[[]map[string]float64](m, "t.json")
		require.Len(t, times, 6)
		for _, run := range times {
			assert.Len(t, run, 12)
			assert.GreaterOrEqual(t, run["computeMs"], 1.9)
			assert.InDelta(t, run["h2dMs"]+run["computeMs"]+run["d2hMs"], run["latencyMs"], 1e-6)
			assert.InDelta(t, run["endComputeMs"]-run["startComputeMs"], run["computeMs"], 1e-6)
			assert.LessOrEqual(t, run["endH2dMs"], run["startComputeMs"]+0.01)
			assert.LessOrEqual(t, run["endComputeMs"], run["startD2hMs"]+0.01)
		}
		profile := trtexecFile[[]map[string]any](m, "p.json")
		require.Greater(t, len(profile), 1)
		assert.Equal(t, map[string]any{"count": 6.0}, profile[0])
		percent := 0.0
		for _, layer := range profile[1:] {
			assert.InDelta(t, layer["timeMs"], 6*layer["averageMs"].(float64), 1e-6)
			percent += layer["percentage"].(float64)
		}
		assert.InDelta(t, 100, percent, 1e-6)
		assert.Contains(t, trtexecFile[map[string]any](m, "l.json"), "Layers")
		assert.Equal(t, m.read("x.bin"), m.read("x.input.1.64.fp32.raw"))
		assert.Len(t, m.read("y.output.1.10.fp32.raw"), 40)
	})
}

func TestTrtexecWaysOfRunning(t *testing.T) {
	m := onFake(t, "10")
	m.trtexecMLP("--onnx=mlp.onnx --streams=3 --useCudaGraph --useSpinWait").prints("has 30 queries", "CUDA Graph: Enabled")
	m.trtexecMLP("--onnx=mlp.onnx --infStreams=2 --threads --noDataTransfers --verbose").prints("has 20 queries", "[V] [TRT]")
	m.trtexecMLP("--onnx=mlp.onnx --exposeDMA --idleTime=1 --device=1").prints("device 1")
	m.trtexecMLP("--onnx=mlp.onnx --stripWeights --saveEngine=bare")
	m.trtexecMLP("--loadEngine=bare --stripWeights --onnx=mlp.onnx")
	m.trtexec("--loadEngine=bare").fails(1, "--stripWeights --onnx=FILE")
	m.scaling()
	m.trtexec("--onnx=m/m.onnx --stripWeights --loadInputs=x:x.bin --dumpOutput").passes("] 4 9\n")
	m.trtexecMLP("--onnx=mlp.onnx --refit --saveEngine=whole")
	m.trtexecMLP("--loadEngine=whole")
	m.trtexecMLP("--onnx=mlp.onnx --allowWeightStreaming --weightStreamingBudget=50% --useCudaGraph").warns("streamed weights")
	m.trtexecMLP("--onnx=mlp.onnx --fp16 --outputIOFormats=fp16:chw --precisionConstraints=obey --layerPrecisions=*:fp32").prints("OBEY")
	m.with(fake.EnvDLACores+"=2").trtexecMLP("--onnx=mlp.onnx --useDLACore=1 --allowGPUFallback").prints("GPU_FALLBACK", "FP16")
	m.trtexec("--onnx=nonzero.onnx --useCudaGraph --dumpOutput").passes("CUDA Graph: Disabled").warns("depends on the data")
	m.with("PURETRT_LINE=11").trtexecMLP("--onnx=mlp.onnx --includeDataTransfers --noCudaGraph --useSpinWait").
		prints("Data transfers: Enabled", "CUDA Graph: Disabled").warns("--noSpinWait")

	m.trtexecMLP("--onnx=mlp.onnx --vc --saveEngine=vc")
	m.trtexec("--loadEngine=vc").fails(1, "--versionCompatible")
	m.trtexecMLP("--loadEngine=vc --vc --fp16").warns("--fp16 has no effect")
	m.trtexec("--loadEngine=mlp-8.6.0-sm90.plan --getPlanVersionOnly").passes("8.6.0")
}

func TestTrtexecPrecision(t *testing.T) {
	m := onFake(t, "10")
	build := "--onnx=mlp.onnx --skipInference "
	m.trtexec(build+"--best --memPoolSize=workspace:1.5g --builderOptimizationLevel=1 --noTF32").
		passes("flags: BF16, FP16, INT8\n", "Workspace: 1536 MiB", "level: 1").warns("timing only")
	m.trtexec(build + "--fp16=false").passes("FP16").warns("turns the switch on")
	assert.NotContains(t, m.trtexec(build+"--fp16 --stronglyTyped").passes("Strongly typed: true").warns("no effect").stdout, "FP16")
	m.write("table", []byte("TRT-8600-EntropyCalibration2\nx: 3c010a14\n"))
	assert.NotContains(t, m.trtexec(build+"--int8 --calib=table").passes("INT8").stderr, "timing only")
	m.trtexec(build+"--int8 --calib=missing").fails(1, "puretrt calibrate")
	for _, line := range []string{"11", "rtx"} {
		m := m.with("PURETRT_LINE=" + line)
		m.trtexecMLP("--onnx=mlp.onnx --fp16 --outputIOFormats=fp16:chw --dumpRawBindingsToFile").prints("Precision in the graph: fp16")
		assert.Len(t, m.read("y.output.1.10.fp16.raw"), 20)
		m.trtexec(build + "--bf16").passes("Precision in the graph: bf16")
		m.trtexec(build + "--fp16 --precisionConstraints=obey --layerPrecisions=*:fp32").passes("fp16 in 0 nodes")
		m.trtexecMLP("--onnx=mlp.onnx --fp16 --stripWeights --saveEngine=bare")
		m.trtexecMLP("--loadEngine=bare --fp16 --stripWeights --onnx=mlp.onnx")
	}
}

func TestTrtexecNeverKeepsMadeUpRanges(t *testing.T) {
	m := onFake(t, "10")
	for _, keep := range []string{"--saveEngine=p", "--exportOutput=p", "--dumpOutput", "--dumpRawBindingsToFile"} {
		for _, int8 := range []string{"--int8 ", "--best --int8 "} {
			m.trtexec("--onnx=mlp.onnx "+int8+keep).fails(1, strings.TrimSuffix(keep, "=p")+" is refused", "--calib=FILE")
		}
	}
	assert.NoFileExists(t, m.path("p"))
	m.trtexec("--onnx=mlp.onnx --int8 --exportTimes=t").passes("INT8").warns("timing only")
	m.trtexec("--onnx=mlp.onnx --best --saveEngine=p").passes("flags: BF16, FP16, TF32\n").warns("leaves INT8 out")
	m.trtexecMLP("--loadEngine=p")
	m.write("table", []byte("x 1\n"))
	m.trtexec("--onnx=mlp.onnx --best --calib=table --saveEngine=p").passes("INT8")
}

func TestTrtexecNeverKeepsAMisreadModel(t *testing.T) {
	m := onFake(t, "10")
	// The parser ignores the seed.
	model := m.write("m.onnx", onnxtest.New().Input("x", tensor.TypeFloat32, 2).
		Node("RandomNormalLike", "x", "y", onnx.FloatAttr("seed", 1)).Output("y", tensor.TypeFloat32, 2).Bytes())
	m.trtexec("--onnx="+model+" --saveEngine=p").fails(1, "--saveEngine is refused", "RandomNormalLike", "--fallback")
	assert.NoFileExists(t, m.path("p"))
}

func TestTrtexecRunsAModelsOwnFunction(t *testing.T) {
	m := onFake(t, "10")
	// The parser would run its own operator of this name.
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Node("local.Relu", "x", "y").Output("y", tensor.TypeFloat32, 2).Model()
	model.Functions = append(model.Functions, &onnx.FunctionProto{
		Domain: new("local"), Name: new("Relu"), Input: []string{"a"}, Output: []string{"b"},
		OpsetImport: model.OpsetImport, Node: onnxtest.New().Node("Neg", "a", "b").Proto().Node,
	})
	m.write("m.onnx", harness.Must(model.Marshal())(t))
	m.write("x.bin", tensor.Of([]float32{2, -3}, 2).Bytes())
	m.trtexec("--onnx=m.onnx --loadInputs=x:x.bin --dumpOutput").passes("] -2 3\n")
}

func TestTrtexecShapes(t *testing.T) {
	m := onFake(t, "10")
	model := "--onnx=" + m.negation("N", 2) + " --dumpOutput "
	m.trtexec(model).passes("x=1x2+1x2+1x2", "y: (1x2)").warns(`"x" is dynamic`)
	m.trtexec(model+"--shapes=*:3x2").passes("x=3x2+3x2+3x2", "y: (3x2)")
	m.trtexec(model+"--minShapes=x:2x2 --maxShapes='x':5x2 --saveEngine=p").passes("x=2x2+5x2+5x2", "y: (5x2)").warns("--optShapes")
	m.trtexec("--loadEngine=p --shapes=x:4x2 --dumpOutput").passes("y: (4x2)")
	m.trtexec("--loadEngine=p").fails(1, "--shapes")
	m.trtexec("--loadEngine=p --useProfile=1").fails(1, "last profile is 0")
	m.trtexec(model+"--profile=0 --optShapes=x:1x2 --profile=1 --optShapes=x:7x2 --useProfile=1").passes("(profile 1): x=7x2", "y: (7x2)")
	m.trtexec(model+"--shapes=z:1x2").fails(1, `no input "z"`)
	m.trtexec(model+"--maxBatch=8 --batch=3").passes("x=1x2+3x2+8x2", "y: (3x2)")
	m.trtexec("--onnx=mlp.onnx --batch=8").fails(1, "--batch=8")
	m.trtexec("--onnx=mlp.onnx --shapes=x:2x64").fails(1, "fixed shape")
	m.trtexec("--onnx=reshape-by-input.onnx --shapes=shape:3x2 --dumpOutput --useCudaGraph").passes("(3x2)")

	model += "--shapes=x:1x2 --loadInputs=x:"
	m.trtexec(model + m.write("a", tensor.Of([]float32{0.1, -16777216}, 2).Bytes())).passes("-0.1 1.6777216e+07")
	m.trtexec(model+m.write("a", make([]byte, 16))).fails(1, "twice")
	m.trtexec(model+m.write("a", make([]byte, 7))).fails(1, "7 bytes", "takes 8")
	m.trtexec(model+"mlp-x.npy").fails(1, "tofile")
	m.trtexec(model+"missing").fails(1, "missing")
}

func TestTrtexecTimingCache(t *testing.T) {
	m := onFake(t, "10")
	flags := "--onnx=mlp.onnx --skipInference --timingCacheFile=new/timings"
	m.trtexec(flags).passes()
	assert.NotEmpty(t, m.read("new/timings"))
	m.trtexec(flags).passes()
	m.write("new/timings", []byte("somebody's notes"))
	m.trtexec(flags).fails(1, "new/timings")
	assert.Equal(t, "somebody's notes", string(m.read("new/timings")))
}

func TestTrtexecUsage(t *testing.T) {
	m := newMachine(t)
	for _, args := range [][]string{{"trtexec"}, {"trtexec", "--help"}, {"help", "trtexec"}} {
		m.ok(args...).prints("--saveEngine=FILE")
	}
	m.run("trtexec", "--onnx", "mlp.onnx").fails(2, "--onnx=FILE")
	m.run("trtexec", "--onnx=mlp.onnx", "--workspace", "512").fails(2, "--workspace=MIB")
}

func TestTrtexecNamesAllThatItRefuses(t *testing.T) {
	m := onFake(t, "8")
	flags := "--onnx=mlp.onnx --fp16 --stripWeights --allowWeightStreaming --int8 --saveEngine=p --layerPrecisions=none:fp32"
	afterLoading := []string{"--stripWeights is not", "--allowWeightStreaming is not", "--int8 has no calibration table", `no node named "none"`}
	m.trtexec(flags).fails(1, afterLoading...).fails(1, "4 things").prints("&&&& FAILED")
	m.trtexec(flags+" --safe --sparsity=force --nonsense").fails(2, afterLoading...).fails(2, "7 things", "--safe is not", "--sparsity=force", "--nonsense")
	m.trtexec("--onnx=mlp.onnx --bf16 --cpuOnly").fails(1, "--bf16 is not", "--cpuOnly is not")
}

func TestTrtexecKeepsAModelsChecks(t *testing.T) {
	eachLine(t, func(t *testing.T, m *machine, _ string) {
		m.write("host.onnx", onnxtest.New().Init("table", tensor.Of([]float32{10, 20}, 2)).Input("i", tensor.TypeInt32, 1).
			Node("Gather", "table i", "y").Output("y", tensor.TypeFloat32, 1).Bytes())
		// The fakes lack the operators of lowering's checks in the graph, so this model brings its own.
		graph := onnxtest.New().Input("i", tensor.TypeFloat32, 1).Node("Neg", "i", "y").Node("Relu", "i", "flag").
			Output("y", tensor.TypeFloat32, 1).Output("flag", tensor.TypeFloat32, 1).Model()
		flag := program.FlagName(0, program.CheckIndex, "Gather gets an index outside its axis")
		graph.Graph.Node[1].Output[0], graph.Graph.Output[1].Name = flag, &flag
		m.write("graph.onnx", harness.Must(graph.Marshal())(t))
		for name, inputs := range map[string][2]tensor.Tensor{
			"host":  {tensor.Of([]int32{1}, 1), tensor.Of([]int32{2}, 1)},
			"graph": {tensor.Of([]float32{-20}, 1), tensor.Of([]float32{2}, 1)},
		} {
			good, bad := m.write("good", inputs[0].Bytes()), m.write("bad", inputs[1].Bytes())
			m.trtexec("--onnx=" + name + ".onnx --saveEngine=p --exportOutput=y.json --loadInputs=i:" + good).passes()
			assert.Equal(t, []trtexecOutput{{"y", "1", []float64{20}}}, trtexecFile[[]trtexecOutput](m, "y.json"))
			m.trtexec("--loadEngine=p --exportOutput=y.json --loadInputs=i:"+bad).fails(1, "would be wrong", "Gather")
			assert.NoFileExists(t, m.path("y.json"))
			m.run("run", "p", "-i", m.saveArray("bad.npy", inputs[1])).fails(1, "Gather")
		}
	})
}

func TestTrtexecFindsANaNInAnInput(t *testing.T) {
	m := onFake(t, "rtx")
	m.write("m.onnx", onnxtest.New().Input("x", tensor.TypeFloat32, 1, 1).Node("MatMul", "x x", "a").Node("Relu", "a", "y").Output("y", tensor.TypeFloat32, 1, 1).Bytes())
	flags := func(x float64) string {
		return " --dumpOutput --loadInputs=x:" + m.write("x.bin", tensor.Of([]float32{float32(x)}).Bytes())
	}
	m.trtexec("--onnx=m.onnx --saveEngine=p" + flags(3)).passes("] 9\n")
	m.trtexec("--loadEngine=p"+flags(math.NaN())).fails(1, `"x" holds a NaN`)
}

func TestTrtexecWidensLayersOfAHalfModel(t *testing.T) {
	m := onFake(t, "rtx")
	m.write("m.onnx", onnxtest.New().Input("x", tensor.TypeFloat16, 1).Node("Mul", "x x", "square").Named("norm/Mul").
		Node("Div", "square x", "y").Named("norm/Div").Output("y", tensor.TypeFloat16, 1).Bytes())
	x := tensor.Zeros(tensor.TypeFloat16, 1)
	require.NoError(t, tensor.Convert(x, tensor.Of([]float32{1000}, 1)))
	flags := "--onnx=m.onnx --fp16 --dumpOutput --loadInputs=x:" + m.write("x.bin", x.Bytes())
	m.trtexec(flags).passes("] Infinity\n")
	m.trtexec(flags + " --precisionConstraints=obey --layerPrecisions=norm/*:fp32").passes("] 1000\n")
}

func TestTrtexecKeepsIntegerSumsFromTheFP16Flag(t *testing.T) {
	m := onFake(t, "10")
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Node("MatMul", "x x", "y").Output("y", tensor.TypeFloat32, 2, 2).Model()
	m.trtexec("--fp16 --skipInference --onnx=" + m.write("m.onnx", harness.Must(model.Marshal())(t))).passes("flags: FP16")
	model.Graph.Node[0].RequireFloat32()
	m.write("m.onnx", harness.Must(model.Marshal())(t))
	assert.NotContains(t, m.trtexec("--onnx=m.onnx --fp16 --skipInference").passes("Strongly typed: true").stdout, "flags: FP16")
}

func TestTrtexecTakesPostedLinesOnRealRTX(t *testing.T) {
	m := bare(t, realLibrary(t, loader.TensorRT, "rtx"))
	harness.WriteTrtexecModels(t, m.dir)
	for _, line := range harness.TrtexecLines {
		r := m.trtexec(line.Flags + " --skipInference --builderOptimizationLevel=0")
		assert.Zero(t, r.status, r)
		assert.Contains(t, r.stdout+r.stderr, line.OnRTX, r)
	}
}

func TestTrtexecEndlessRunStopsOnInterrupt(t *testing.T) {
	harness.NeedUnix(t, "signals")
	m := onFake(t, "10")
	cmd := m.command("trtexec", "--onnx=mlp.onnx", "--duration=-1", "--exportLayerInfo=started")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	require.NoError(t, cmd.Start())
	require.Eventually(t, func() bool { _, err := os.Stat(m.path("started")); return err == nil }, time.Minute, 10*time.Millisecond)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())
	assert.Equal(t, "puretrt: interrupted\n", stderr.String())
}

func TestTrtexecBuildsOnRealRTX(t *testing.T) {
	m := bare(t, realLibrary(t, loader.TensorRT, "rtx"))
	m.trtexec("--onnx="+m.negation("N", 2)+" --saveEngine=p --skipInference --minShapes=x:1x2 --optShapes=x:2x2 --maxShapes=x:4x2 "+
		"--memPoolSize=workspace:256 --builderOptimizationLevel=0").passes("x=1x2+2x2+4x2", "Workspace: 256 MiB")
	m.trtexec("--loadEngine=p --getPlanVersionOnly").passes("line rtx")
	m.trtexec("--loadEngine=p").fails(1, "GPU").prints("&&&& FAILED")
}

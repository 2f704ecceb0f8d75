package cli_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

func (m *machine) saveProto(file, name string, x tensor.Tensor) string {
	return m.write(file, harness.Must(proto.Marshal(onnx.NewTensor(name, x)))(m.t))
}

// negation saves a model that negates its one input.
func (m *machine) negation(dims ...any) string {
	return m.write("neg.onnx", onnxtest.New().Input("x", tensor.TypeFloat32, dims...).
		Node("Neg", "x", "y").Output("y", tensor.TypeFloat32, dims...).Bytes())
}

// runTestdata checks the stated result of each small model that needs no fallback.
func runTestdata(m *machine, flags ...string) {
	run := func(model string, inputs ...string) result {
		args := append([]string{"run", model, "--output-dir", "out"}, flags...)
		for _, input := range inputs {
			args = append(args, "--input", input)
		}
		return m.ok(args...)
	}
	run("mlp.onnx", "x=mlp-x.npy").prints("float32", "y.npy")
	m.holdsMLPResult("out/y.npy")

	run("nonzero.onnx", m.saveArray("x.npy", tensor.Of([]float32{0, 3, 0, 5}, 4))).prints("[1 3]")
	m.holds("out/"+m.list("out")[0], tensor.Shape{1, 2}, 1, 3)
	run("nonzero.onnx", m.saveArray("x.npy", tensor.Zeros(tensor.TypeFloat32, 4)))
	m.holds("out/"+m.list("out")[0], tensor.Shape{1, 0})

	run("reshape-by-input.onnx", m.saveArchive("in.npz", tensor.Map{
		"x": tensor.Of([]float32{0, 1, 2, 3, 4, 5}, 6), "shape": tensor.Of([]int64{2, 3}, 2),
	}))
	m.holds("out/"+m.list("out")[0], tensor.Shape{2, 3}, 0, 1, 2, 3, 4, 5)

	run("colon-names.onnx",
		"input:1="+m.saveArray("b.npy", tensor.Of([]float32{10, 30}, 1, 2)),
		"input:0="+m.saveArray("a.npy", tensor.Of([]float32{1, 2}, 1, 2))).prints("scores/out:0")
	m.holds("out/scores%2Fout%3A0.npy", tensor.Shape{1, 2}, 9, 28)
	assert.Empty(m.t, m.list("out"))

	for _, command := range [][]string{{"run", "-i", "mlp-x.npy"}, {"build", "-o", "p"}, {"inspect"}} {
		m.run(append(command, "lfs-pointer.onnx")...).fails(1, "git lfs pull")
		m.run(append(command, "matmul-without-inputs.onnx")...).fails(1, "MatMul")
		m.run(append(command, "missing.onnx")...).fails(1, "missing.onnx")
	}
}

func TestRunOnEachLine(t *testing.T) {
	eachLine(t, func(_ *testing.T, m *machine, line string) {
		if line == "rtx" {
			// RTX does not parse NonZero.
			m.ok("run", "mlp.onnx", "-i", "mlp-x.npy", "--output-dir", "out").prints("RTX", "Fake GPU")
			m.holdsMLPResult("out/y.npy")
			return
		}
		runTestdata(m)
	})
}

func TestRunOnTheFallbackAlone(t *testing.T) {
	m := bare(t, realLibrary(t, loader.ONNXRuntime, ""))
	runTestdata(m, "--fallback")
	m.ok("run", "mlp.onnx", "-i", "mlp-x.npy", "--fallback").prints("CPU")
	m.run("run", "mlp.onnx", "-i", "mlp-x.npy").fails(1)
	m.with("PURETRT_LINE=10").run("run", "mlp.onnx", "-i", "mlp-x.npy", "--fallback").fails(1, "line 10")
	m.run("run", "mlp-8.6.0-sm90.plan", "-i", "mlp-x.npy", "--fallback").fails(1)
}

func TestRunPartitioned(t *testing.T) {
	m := onFake(t, "10", realLibrary(t, loader.ONNXRuntime, ""))
	x := m.saveArray("x.npy", tensor.Of([]float32{1, 0, -2, 2}, 1, 2, 2))
	m.run("run", "unsupported-det.onnx", "-i", x).fails(1, "det", "fallback")
	m.ok("run", "unsupported-det.onnx", "-i", x, "--fallback", "--output-dir", "out").prints("TensorRT", "CPU")
	m.holds("out/"+m.list("out")[0], tensor.Shape{1}, 36)
}

func TestRunWithoutGPU(t *testing.T) {
	onFake(t, "10").with(fake.EnvDevices+"=0").run("run", "mlp.onnx", "-i", "mlp-x.npy").fails(1, "GPU")
}

func TestRunWithNothingInstalled(t *testing.T) {
	m := bare(t)
	m.run("run", "mlp.onnx", "-i", "mlp-x.npy").fails(1, "puretrt install")
	m.run("run", "mlp.onnx", "-i", "mlp-x.npy", "--fallback").fails(1, "puretrt install onnxruntime")
	m.run("run", "mlp-8.6.0-sm90.plan", "-i", "mlp-x.npy").fails(1, "puretrt install")
	m.run("build", "mlp.onnx", "-o", "p").fails(1, "puretrt install")
}

func TestRunNamesBothVersionsOfAForeignPlan(t *testing.T) {
	m := onFake(t, "10")
	var d diagnosis
	m.ok("doctor", "--json").decode(&d)
	m.run("run", "mlp-8.6.0-sm90.plan", "-i", "mlp-x.npy").fails(1, "8.6.0", d.Version)
}

func TestInputFormats(t *testing.T) {
	m := onFake(t, "10")
	model, x := m.negation("N", 2), tensor.Of([]float32{1, 2, 3, 4}, 2, 2)
	m.saveProto("set/input_0.pb", "", x)
	m.saveArray("named/x.npy", x)
	for _, input := range []string{
		m.saveArray("x.npy", x), "x=x.npy", m.saveArray("X.NPY", x), m.saveArray("renamed.bin", x),
		m.saveArray("lr=0.1.npy", x), "x=lr=0.1.npy", m.saveArray("a, b.npy", x),
		m.saveArchive("x.npz", tensor.Map{"arr_0": x}), "x=" + m.saveArchive("two.npz", tensor.Map{"x": x, "label": x}),
		m.saveProto("x.pb", "other", x), m.write("x.bin", x.Bytes()), "set", "named/",
	} {
		m.ok("run", model, "--input", input, "--output-dir", "out")
		m.holds("out/y.npy", tensor.Shape{2, 2}, -1, -2, -3, -4)
	}

	for input, want := range map[string]string{
		"y=x.npy":                             `no input "y"`,
		"x=missing.npy":                       "missing.npy",
		"two.npz":                             `no input "label"`,
		m.write("odd.bin", x.Bytes()[:12]):    "12 bytes",
		m.write("raw.npy", x.Bytes()):         "raw.npy",
		m.write("x.csv", []byte("1,2,3,4\n")): "numpy.save",
		m.write("bad.pb", []byte("hello")):    "bad.pb",
		m.saveArray("f64.npy", tensor.Of([]float64{1, 2}, 1, 2)): "float64",
		m.saveArray("rank.npy", tensor.Of([]float32{1, 2}, 2)):   `"x"`,
	} {
		assert.Empty(t, m.run("run", model, "-i", input, "--output-dir", "out").fails(1, want).stdout)
	}
	m.run("run", model, "-i", "x.npy", "-i", "x=x.npy").fails(1, "twice")
	m.run("run", model).fails(1, `"x" (float32[-1 2])`)
	m.run("run", "colon-names.onnx", "-i", "x.npy").fails(1, "input:0", "input:1")
	assert.Empty(t, m.list("out"))
}

func TestRawInputShapes(t *testing.T) {
	m := onFake(t, "10")
	model, raw := m.negation("N", "M"), m.write("x.raw", tensor.Of([]float32{1, 2, 3, 4}, 4).Bytes())
	m.run("run", model, "-i", raw).fails(1, "--input-shapes")
	m.run("run", model, "-i", raw, "--input-shapes", "x:3x1").fails(1, "16 bytes")
	m.run("run", model, "-i", raw, "--input-shapes", "z:4x1").fails(1, `no input "z"`)
	m.ok("run", model, "-i", raw, "--input-shapes", "x:4x1", "--output-dir", "out")
	m.holds("out/y.npy", tensor.Shape{4, 1}, -1, -2, -3, -4)
}

func TestTestDataSetGoesByName(t *testing.T) {
	m := onFake(t, "10")
	m.saveProto("set/input_0.pb", "input:1", tensor.Of([]float32{10, 30}, 1, 2))
	m.saveProto("set/input_1.pb", "input:0", tensor.Of([]float32{1, 2}, 1, 2))
	m.ok("run", "colon-names.onnx", "-i", "set").prints("[9 28]")
	m.ok("run", "colon-names.onnx", "-i", "set/input_0.pb", "-i", "set/input_1.pb").prints("[9 28]")
}

func TestAwkwardNames(t *testing.T) {
	m := onFake(t, "10")
	names := []string{"../up", "/abs", "a/b", "a%2Fb", "a_b", "..", "-rf", "CON", "Y", "y", "\x1b[2J\u009b", "得分",
		strings.Repeat("长", 100) + "1", strings.Repeat("长", 100) + "2"}
	g := onnxtest.New().Input("a", tensor.TypeFloat32, 1).Input("a=b/c:0", tensor.TypeFloat32, 1)
	last := "a"
	for _, name := range names {
		g.Node("Add", last+" a=b/c:0", name).Output(name, tensor.TypeFloat32, 1)
		last = name
	}
	model := m.write("names.onnx", g.Bytes())
	before := m.list(".")
	r := m.ok("run", model, "--output-dir", "out/inner",
		"-i", "a="+m.saveArray("in/a.npy", tensor.Of([]float32{100}, 1)),
		"-i", "a=b/c:0="+m.saveArray("in/b=c.npy", tensor.Of([]float32{1}, 1)))
	r.prints(`\x1b[2J\u009b`)

	assert.ElementsMatch(t, append(before, "in", "out", "缓存"), m.list("."))
	assert.Equal(t, []string{"inner"}, m.list("out"))
	require.Len(t, m.list("out/inner"), len(names))
	second := "y"
	if !slices.Contains(m.list("out/inner"), "y.npy") { // The file system ignores case.
		second = "y~2"
	}
	for i, stem := range []string{"%2E.%2Fup", "%2Fabs", "a%2Fb", "a%252Fb", "a_b", "%2E.", "%2Drf", "%43ON", "Y", second, "%1B%5B2J%C2%9B", "得分"} {
		m.holds(fmt.Sprintf("out/inner/%s.npy", stem), tensor.Shape{1}, float64(101+i))
	}
	assert.NotContains(t, m.ok("inspect", model).stdout+m.ok("inspect", model, "--json").stdout, "\u009b")
}

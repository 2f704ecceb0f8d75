package cli_test

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

func benchArgs(args ...string) []string {
	return append([]string{"bench", "--duration=0", "--warm-up=0", "--iterations=5"}, args...)
}

// benchReport is the JSON that bench prints.
type benchReport struct {
	Settings []struct{ Name, Value string }
	Notes    []string
	Batches  []struct {
		Size   int64 `json:"batch"`
		Inputs []tensor.Info
		Points []struct {
			Callers        int `json:"concurrency"`
			Runs           int
			Seconds        float64
			RunsPerSecond  float64    `json:"runs_per_second"`
			ItemsPerSecond float64    `json:"items_per_second"`
			Latency        benchTimes `json:"latency_ms"`
		}
		Split *struct {
			Graph    bool
			Upload   benchTimes `json:"upload_ms"`
			Compute  benchTimes `json:"compute_ms"`
			Download benchTimes `json:"download_ms"`
		}
		Profile *struct {
			Runs   int
			Layers []any
		}
	}
}

type benchTimes struct{ Min float64 }

func (m *machine) bench(args ...string) (r benchReport, settings map[string]string) {
	m.t.Helper()
	m.ok(benchArgs(append(args, "--json")...)...).decode(&r)
	settings = map[string]string{}
	for _, s := range r.Settings {
		settings[s.Name] = s.Value
	}
	return r, settings
}

func TestBenchSweep(t *testing.T) {
	eachLine(t, func(t *testing.T, m *machine, line string) {
		r, settings := m.with(fake.EnvKernelDelay+"=2").bench(m.negation("N", 2), "--batch", "4,1", "--concurrency", "1,3", "--layers", "--set", "sleep=1")
		require.Len(t, r.Batches, 2)
		for i, b := range r.Batches {
			size := []int64{1, 4}[i]
			assert.Equal(t, size, b.Size)
			assert.Equal(t, tensor.Shape{size, 2}, b.Inputs[0].Shape)
			require.Len(t, b.Points, 2)
			for k, p := range b.Points {
				assert.Equal(t, []int{5, 15}[k], p.Runs)
				assert.GreaterOrEqual(t, p.Latency.Min, 2.0)
				assert.LessOrEqual(t, p.RunsPerSecond, 500*float64(p.Callers))
				assert.InEpsilon(t, float64(p.Runs)*float64(size)/p.Seconds, p.ItemsPerSecond, 1e-6)
			}
			require.NotNil(t, b.Split)
			assert.True(t, b.Split.Graph)
			assert.GreaterOrEqual(t, b.Split.Compute.Min, 1.9)
			assert.Less(t, b.Split.Upload.Min, 1.9)
			assert.Less(t, b.Split.Download.Min, 1.9)
			require.NotNil(t, b.Profile)
			assert.Equal(t, 5, b.Profile.Runs)
			assert.NotEmpty(t, b.Profile.Layers)
		}
		assert.Contains(t, settings["TensorRT"], "line "+line)
		assert.Contains(t, settings["GPU"], "Fake GPU")
		assert.Contains(t, settings["engine profile 0"], "from [1 2] to [4 2]")
		assert.Equal(t, "sleeping", settings["waiting"])
	})
}

func TestBenchPlan(t *testing.T) {
	m := onFake(t, "10")
	m.ok("build", m.negation("N", 2), "-o", "p", "--min-shapes", "x:1x2", "--opt-shapes", "x:3x2", "--max-shapes", "x:8x2")
	m.ok(benchArgs("p", "--layers")...).prints("float32[3 2]", "p99", "upload", "Slowest", "warm-up")
	m.ok(benchArgs("p", "--shapes", "x:5x2")...).prints("float32[5 2]")
	file := m.saveArray("x.npy", tensor.Zeros(tensor.TypeFloat32, 2, 2))
	m.ok(benchArgs("p", "-i", file, "--batch", "1,7")...).prints("from a file", "float32[1 2]", "float32[7 2]")
	m.run(benchArgs("p", "--batch", "9")...).fails(1, "batch 9", `"x"`)
	m.ok(benchArgs("neg.onnx", "--shapes", "x:2x2", "--max-shapes", "x:6x2")...).prints("float32[2 2]", "to [6 2]")
}

func TestBenchAwkwardModels(t *testing.T) {
	eachLine(t, func(t *testing.T, m *machine, line string) {
		m.ok(benchArgs("reshape-by-input.onnx", "--shapes", "shape:3x2")...).prints("the values [3 2]")
		if line == "rtx" {
			return // it has no NonZero
		}
		r, _ := m.bench("nonzero.onnx", "--layers")
		assert.False(t, r.Batches[0].Split.Graph)
		assert.Contains(t, strings.Join(r.Notes, " "), "depends on the data")
	})
}

func TestBenchOnTheFallback(t *testing.T) {
	m := onFake(t, "10", realLibrary(t, loader.ONNXRuntime, ""))
	m.ok(benchArgs("unsupported-det.onnx", "--fallback", "--html", "r.html")...).prints("ONNX Runtime", "not one TensorRT engine")
}

func TestBenchMistakes(t *testing.T) {
	m := onFake(t, "10")
	model := m.negation("N", "W")
	m.run("bench", model).fails(1, `"x"`, "--shapes")
	m.run("bench", model, "--batch", "2").fails(1, `"x"`, "--shapes")
	m.run("bench", model, "--shapes", "z:1x2").fails(1, `no input "z"`)
	m.run("bench", model, "--shapes", "x:1").fails(1, "does not fit")
	m.run("bench", model, "--shapes", "x:1000000x1000000").fails(1, "smaller shape")
	m.run("bench", "mlp.onnx", "--batch", "1,2").fails(1, "--batch 2", "dynamic first dimension")
	for _, flag := range []string{"--batch=0", "--concurrency=0", "--duration=-1s", "--duration=3", "--iterations=0", "--html=.", "--shapes=x"} {
		m.run("bench", "mlp.onnx", flag).fails(2)
	}
}

func TestBenchHTMLKeepsNamesAsText(t *testing.T) {
	m, name := onFake(t, "10"), `<script>alert("&")</script>`
	harness.NeedUnix(t, "file names with angle brackets")
	model := m.write("<b>.onnx", onnxtest.New().Input(name, tensor.TypeFloat32, "N", 2).
		Node("Neg", name, "y").Output("y", tensor.TypeFloat32, "N", 2).Bytes())
	m.ok(benchArgs(model, "--batch", "1,2", "--concurrency", "1,2,3", "--layers", "--html", "out/r.html")...)

	page := xml.NewDecoder(strings.NewReader(string(m.read("out/r.html"))))
	page.Strict, page.AutoClose = false, xml.HTMLAutoClose
	elements, text := map[string]int{}, ""
	for {
		token, err := page.Token()
		if err == io.EOF {
			break
		}
		require.NoError(t, err)
		switch token := token.(type) {
		case xml.StartElement:
			elements[token.Name.Local]++
			for _, a := range token.Attr {
				assert.NotContains(t, []string{"src", "href"}, a.Name.Local)
				assert.NotRegexp(t, "NaN|Inf|ZgotmplZ", a.Value)
			}
		case xml.CharData:
			text += string(token)
		}
	}
	assert.Zero(t, elements["script"]+elements["b"])
	assert.Equal(t, 3*6, elements["circle"], "a dot for each measurement in each plot")
	assert.Contains(t, text, name)
}

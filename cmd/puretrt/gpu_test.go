// These tests time real work: on a GPU if there is one, and otherwise on the fake libraries.
// They are here and not in tests/gpu, which cannot import the command's internal packages.
package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/cmd/puretrt/internal/trtexec"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tests/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// measureTrtexec runs in this process, where a builder has been started already, and returns what was printed.
func measureTrtexec(t *testing.T, g *harness.Target, args ...string) string {
	t.Helper()
	options := harness.Must(trtexec.Parse(append(args, "--warmUp=20", "--duration=0", "--iterations=50", "--avgRuns=50")))(t)
	var output bytes.Buffer
	err := trtexec.Run(t.Context(), options, trtexec.Env{Stdout: &output, Stderr: &output, Library: g.Lib})
	t.Log(output.String())
	require.NoError(t, err)
	assert.Contains(t, output.String(), "&&&& PASSED")
	return output.String()
}

func measureJSON[T any](t *testing.T, path string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(harness.Must(os.ReadFile(path))(t), &v))
	return v
}

func TestMeasureTrtexecRunsAPlan(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := harness.Save(t, "mlp.plan", g.Plan(t, harness.Bytes(t, "mlp.onnx"), nil))
		x := harness.Save(t, "x.bin", harness.Tensor(t, "mlp-x.npy").Bytes())
		run := func(t *testing.T, flags ...string) (printed string, times []map[string]float64) {
			dir := t.TempDir()
			y, trace := filepath.Join(dir, "y.json"), filepath.Join(dir, "times.json")
			printed = measureTrtexec(t, g, append(flags, "--loadEngine="+plan, "--versionCompatible", "--loadInputs='x':"+x, "--exportOutput="+y, "--exportTimes="+trace)...)
			outputs := measureJSON[[]struct{ Values []float64 }](t, y)
			require.Len(t, outputs, 1)
			assert.InDeltaSlice(t, harness.Floats(t, harness.Tensor(t, "mlp-y.npy")), outputs[0].Values, 1e-3)
			times = measureJSON[[]map[string]float64](t, trace)
			for _, s := range times {
				assert.Positive(t, s["computeMs"])
				assert.LessOrEqual(t, s["endH2dMs"], s["startComputeMs"]+0.01)
				assert.LessOrEqual(t, s["endComputeMs"], s["startD2hMs"]+0.01)
			}
			return printed, times
		}
		t.Run("copies", func(t *testing.T) {
			_, times := run(t, "--includeDataTransfers", "--noCudaGraph", "--noSpinWait")
			require.Len(t, times, 50)
			assert.Positive(t, times[0]["h2dMs"])
			assert.Positive(t, times[0]["d2hMs"])
		})
		t.Run("graphs", func(t *testing.T) {
			printed, times := run(t, "--useCudaGraph", "--noDataTransfers", "--useSpinWait", "--infStreams=2", "--threads")
			assert.Contains(t, printed, "CUDA Graph: Enabled")
			assert.Len(t, times, 100)
		})
		t.Run("layers", func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "profile.json")
			run(t, "--dumpProfile", "--exportProfile="+path)
			profile := measureJSON[[]map[string]any](t, path)
			require.Greater(t, len(profile), 1)
			assert.EqualValues(t, 50, profile[0]["count"])
		})
	})
}

func TestMeasureTrtexecBuilds(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Builder(t) // while one is open, another is quick to make
		dir := t.TempDir()
		layers, timings := filepath.Join(dir, "layers.json"), filepath.Join(dir, "timings")
		args := []string{"--onnx=" + harness.File(t, "mlp.onnx"), "--builderOptimizationLevel=0", "--profilingVerbosity=detailed", "--exportLayerInfo=" + layers}
		weak := g.Lib.Has(abi.FeatureWeakTyping)
		if weak {
			args = append(args, "--int8", "--timingCacheFile="+timings)
		}
		printed := measureTrtexec(t, g, args...)
		assert.NotEmpty(t, measureJSON[map[string]any](t, layers)["Layers"])
		if weak {
			assert.Contains(t, printed, "timing only")
			assert.FileExists(t, timings)
		}
	})
}

// Each line must give the outputs of the model in FP32, as nearly as its precision allows.
func TestMeasureTrtexecTakesPostedLines(t *testing.T) {
	if !harness.Real() {
		t.Skip("SKIPPED: the fake libraries have no convolution")
	}
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Builder(t) // while one is open, another is quick to make
		t.Chdir(t.TempDir())
		harness.WriteTrtexecModels(t, ".")
		// Generated inputs start alike at every shape, and so do the outputs.
		firstOutputs := func(t *testing.T, args ...string) []float64 {
			measureTrtexec(t, g, append(args, "--builderOptimizationLevel=0", "--exportOutput=y.json")...)
			return measureJSON[[]struct{ Values []float64 }](t, "y.json")[0].Values[:8]
		}
		want := map[string][]float64{}
		for _, model := range []string{"fixed", "dynamic", "quantized", "text"} {
			want[model] = firstOutputs(t, "--onnx="+model+".onnx")
		}
		for i, line := range harness.TrtexecLines {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				args := strings.Fields(strings.ReplaceAll(line.Flags, "+cublas", "-cublas")) // The suite does not need cuBLAS to be installed.
				model := regexp.MustCompile(`(\w+)\.onnx`).FindStringSubmatch(line.Flags)[1]
				hasTable, quantizes := strings.Contains(line.Flags, "--calib"), slices.Contains(args, "--int8")
				if slices.Contains(args, "--buildOnly") || quantizes && !hasTable && model != "quantized" {
					measureTrtexec(t, g, append(args, "--builderOptimizationLevel=0")...)
				} else if hasTable {
					assert.InDeltaSlice(t, want[model], firstOutputs(t, args...), 0.05)
				} else {
					assert.InDeltaSlice(t, want[model], firstOutputs(t, args...), 0.005)
				}
			})
		}
	})
}

func TestMeasureBench(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := harness.Save(t, "mlp.plan", g.Plan(t, harness.Bytes(t, "mlp.onnx"), nil))
		r := harness.Must(measure.Bench(t.Context(), plan, measure.BenchOptions{
			Session: session.Options{Library: g.Lib, AllowHostCode: !g.Builds()},
			Callers: []int{1, 2}, Layers: true, Files: new(inputFlags).read, Progress: func(int, int) {},
			Limits: measure.Limits{WarmUp: 20 * time.Millisecond, Duration: 60 * time.Millisecond, Iterations: 20},
		}))(t)
		t.Logf("%s", harness.Must(json.Marshal(r))(t))
		require.Len(t, r.Batches, 1)
		b := r.Batches[0]
		require.Len(t, b.Points, 2)
		for _, p := range b.Points {
			assert.GreaterOrEqual(t, p.Seconds, 0.06)
			// No caller has two calls in flight.
			assert.LessOrEqual(t, p.RunsPerSecond*p.Latency.Mean/1000, float64(p.Callers)*1.001)
		}
		require.NotNil(t, b.Split)
		assert.True(t, b.Split.Graph, r.Notes)
		assert.Positive(t, b.Split.Upload.Median)
		assert.Positive(t, b.Split.Compute.Median)
		assert.Positive(t, b.Split.Download.Median)
		require.NotNil(t, b.Profile)
		assert.NotEmpty(t, b.Profile.Layers)
	})
}

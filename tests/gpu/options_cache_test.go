package gpu_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/cc"
)

// optionsFiles lists the files beneath dir.
func optionsFiles(t *testing.T, dir string) (files []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func optionsExternalModel(factor float32) *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, 1, optionsWidth).External("w", optionsWeights(factor), "w.bin").
		Node("MatMul", "x w", "y").Output("y", tensor.TypeFloat32, 1, optionsWidth)
}

func TestOptionsEngineCacheFolderAndPrefix(t *testing.T) {
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		path, dir := filepath.Join(t.TempDir(), "model.onnx"), filepath.Join(t.TempDir(), "模型 é", "engines")
		t.Chdir(t.TempDir())
		for _, c := range []struct {
			factor float32
			builds int
		}{{2, 1}, {3, 1}, {2, 0}, {3, 0}} {
			s := optionsOpen(t, g, optionsModel(c.factor, 1).Save(t, path), "trt_engine_cache_path="+dir, "trt_engine_cache_prefix=mine")
			assert.Equal(t, float64(c.factor), optionsRun(t, s, 1, 1))
			assert.Equal(t, c.builds, s.Report().Builds)
			assert.Equal(t, 1-c.builds, s.Report().CacheHits)
		}
		assert.Len(t, harness.Must(filepath.Glob(filepath.Join(dir, "mine_*.engine")))(t), 2)
		assert.Empty(t, optionsFiles(t, os.Getenv("PURETRT_CACHE_DIR")))
		assert.Empty(t, optionsFiles(t, "."))
		assert.Equal(t, []string{path}, optionsFiles(t, filepath.Dir(path)))

		assert.Equal(t, 1, optionsOpen(t, g, path, "trt_engine_cache_path="+dir, "trt_engine_cache_prefix=mine", "never_build=1").Report().CacheHits)
		assert.ErrorContains(t, optionsError(t, g, path, "never_build=1"), "never_build")
		optionsRun(t, optionsOpen(t, g, path, "trt_engine_cache_enable=0", "trt_timing_cache_enable=0"), 1, 1)
		assert.Empty(t, optionsFiles(t, os.Getenv("PURETRT_CACHE_DIR")))
	})
}

func TestOptionsExternalWeights(t *testing.T) {
	other := optionsExternalModel(3).File(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		path := optionsExternalModel(2).File(t)
		weights := filepath.Join(filepath.Dir(path), "w.bin")
		t.Chdir(filepath.Dir(other)) // where a file of the same name has other weights
		assert.Equal(t, 2.0, optionsRun(t, optionsOpen(t, g, path), 1, 1))

		data := harness.Must(os.ReadFile(path))(t)
		_, err := session.OpenBytes(t.Context(), data, optionsFor(t, g))
		assert.ErrorContains(t, err, "w.bin", "bytes have no folder")
		s := harness.Open(session.OpenBytes(t.Context(), data, optionsFor(t, g, "trt_ep_context_file_path="+filepath.Dir(path))))(t)
		assert.Equal(t, 2.0, optionsRun(t, s, 1, 1))

		three := harness.Must(os.ReadFile("w.bin"))(t)
		require.NoError(t, os.WriteFile(weights, three, 0o600))
		assert.Equal(t, 3.0, optionsRun(t, optionsOpen(t, g, path), 1, 1), "the weights are part of the key")

		require.NoError(t, os.Remove(weights))
		assert.ErrorContains(t, optionsError(t, g, path), "w.bin")
		s = harness.Open(session.OpenBytes(t.Context(), data, optionsFor(t, g, "trt_external_data_bytestream="+string(three))))(t)
		assert.Equal(t, 3.0, optionsRun(t, s, 1, 1))
	})
}

func TestOptionsColdCacheBuildsOnce(t *testing.T) {
	path := optionsModel(2, 1).File(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		o := optionsFor(t, g)
		var builds atomic.Int64
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if s, err := session.Open(t.Context(), path, o); assert.NoError(t, err) {
					builds.Add(int64(s.Report().Builds))
					assert.NoError(t, s.Close())
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, builds.Load())
	})
}

func TestOptionsTimingCache(t *testing.T) {
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		dir := filepath.Join(t.TempDir(), "timings")
		// Level 0 times nothing.
		settings := []string{"trt_timing_cache_path=" + dir, "trt_builder_optimization_level=1"}
		use := func(rows int) session.Report {
			s := optionsOpen(t, g, optionsModel(2, rows).File(t), settings...)
			assert.Equal(t, 2.0, optionsRun(t, s, rows, 1))
			require.NoError(t, s.Close())
			return s.Report()
		}
		file := use(1).TimingCache
		if !g.Lib.Has(abi.FeatureTimingCache) {
			assert.Equal(t, dir, file)
			assert.ErrorContains(t, optionsError(t, g, optionsModel(2, 1).File(t), "trt_force_timing_cache=1"), "trt_force_timing_cache")
			kernels := harness.Must(filepath.Glob(filepath.Join(dir, "*.kernels")))(t)
			require.Len(t, kernels, 1)
			file = kernels[0]
		} else {
			require.Equal(t, dir, filepath.Dir(file))
			g.NeedTimings(t)
			assert.Regexp(t, `^TensorrtExecutionProvider_cache_sm\d+\.timing$`, filepath.Base(file))
			first := harness.Must(os.ReadFile(file))(t)
			assert.Equal(t, file, use(2).TimingCache, "models share one file")
			assert.Greater(t, len(harness.Must(os.ReadFile(file))(t)), len(first), "it gains the second model's timings")
			settings = append(settings, "trt_engine_cache_enable=0")
		}

		garbage := bytes.Repeat([]byte("garbage "), 32)
		require.NoError(t, os.WriteFile(file, garbage, 0o600))
		assert.Contains(t, strings.Join(use(1).Notes, "\n"), file)
		assert.NotEqual(t, garbage, harness.Must(os.ReadFile(file))(t))
	})
}

const optionsCipherSource = `
#include <stdio.h>
int decrypt(const char *path, char *out, size_t *size) {
  FILE *f = fopen(path, "rb");
  if (!f) return 0;
  size_t n = 0;
  for (int c; (c = getc(f)) != EOF && (!out || n < *size); n++)
    if (out) out[n] = (char)(c ^ 0x5a);
  *size = n;
  return !fclose(f);
}
int encrypt(const char *path, char *plan, size_t size) {
  FILE *f = fopen(path, "wb");
  if (!f) return 0;
  for (size_t i = 0; i < size; i++) plan[i] ^= 0x5a;
  size_t written = fwrite(plan, 1, size, f);
  return !fclose(f) && written == size;
}
`

// optionsCipherLibrary compiles the XOR library. A flag such as -Dencrypt=other hides a function.
func optionsCipherLibrary(t *testing.T, flags ...string) string {
	t.Helper()
	if _, err := exec.LookPath(cc.Compiler()[0]); err != nil && harness.Real() {
		t.Skipf("SKIPPED: needs a C compiler: %v", err)
	}
	return cc.Library(t, sharedlib.Name("xor", "0"), optionsCipherSource, flags...)
}

// optionsXOR is the same cipher in Go.
type optionsXOR struct{ err error }

func (optionsXOR) flip(data []byte) []byte {
	data = bytes.Clone(data)
	for i := range data {
		data[i] ^= 0x5a
	}
	return data
}

func (c optionsXOR) Encrypt(path string, plan []byte) error {
	return os.WriteFile(path, c.flip(plan), 0o600)
}

func (c optionsXOR) Decrypt(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return c.flip(data), errors.Join(err, c.err)
}

func TestOptionsEncryption(t *testing.T) {
	path := optionsModel(2, 1).File(t)
	with := func(library string, more ...string) []string {
		return append(more, "trt_engine_decryption_enable=1", "trt_engine_decryption_lib_path="+library)
	}
	whole, readOnly, writeOnly := optionsCipherLibrary(t), optionsCipherLibrary(t, "-Dencrypt=other"), optionsCipherLibrary(t, "-Ddecrypt=other")
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		dir := os.Getenv("PURETRT_CACHE_DIR")
		plainPlans := func() (n int) {
			for _, file := range optionsFiles(t, dir) {
				if data := harness.Must(os.ReadFile(file))(t); !strings.Contains(file, ".timing") && (bytes.Contains(data, []byte("ftrt")) || bytes.Contains(data, []byte("vtrt"))) {
					n++
				}
			}
			return n
		}
		assert.ErrorContains(t, optionsError(t, g, path, with(whole+".absent")...), "trt_engine_decryption_lib_path")
		assert.ErrorContains(t, optionsError(t, g, path, with(writeOnly)...), "decrypt")
		assert.Empty(t, optionsOpen(t, g, path, with(readOnly)...).Report().Partitions[0].CachePath, "without encrypt nothing is stored")

		r := optionsOpen(t, g, path, with(whole)...).Report()
		assert.Equal(t, 1, r.Builds)
		assert.True(t, strings.HasSuffix(r.Partitions[0].CachePath, ".engine.encrypted"), r.Partitions[0].CachePath)
		hook := optionsFor(t, g)
		hook.EngineCache.Cipher = optionsXOR{}
		for _, o := range []*session.Options{optionsFor(t, g, with(readOnly)...), hook} {
			s := harness.Open(session.Open(t.Context(), path, o))(t)
			assert.Zero(t, s.Report().Builds)
			assert.Equal(t, 6.0, optionsRun(t, s, 1, 3))
		}

		context := filepath.Join(dir, "context.onnx")
		hook.ContextModel = session.ContextModelOptions{Dump: true, Path: context}
		harness.Open(session.Open(t.Context(), path, hook))(t)
		assert.Equal(t, 6.0, optionsRun(t, optionsOpen(t, g, context, with(whole)...), 1, 3))
		assert.ErrorContains(t, optionsError(t, g, context), "trt_engine_decryption_enable")
		assert.Zero(t, plainPlans())

		wrongKey := errors.New("wrong key")
		hook.EngineCache.Cipher = optionsXOR{wrongKey}
		_, err := session.Open(t.Context(), path, hook)
		assert.ErrorIs(t, err, wrongKey)

		optionsOpen(t, g, path)
		assert.Equal(t, 1, plainPlans(), "the search does find a plain plan")
	})
}

func TestOptionsContextModels(t *testing.T) {
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		path := optionsExternalModel(2).File(t)
		t.Chdir(t.TempDir())
		const dump = "trt_dump_ep_context_model=1"
		// This comes first: a failed Open may still be hashing, and Windows would not remove the folder meanwhile.
		assert.ErrorContains(t, optionsError(t, g, path, dump, "trt_engine_cache_path="+t.TempDir()), "trt_engine_cache_path")
		optionsOpen(t, g, path, dump)
		optionsOpen(t, g, path, dump, "trt_ep_context_file_path=folder", "trt_engine_cache_path=engines")
		optionsOpen(t, g, path, dump, "trt_ep_context_file_path=one/file.onnx", "trt_ep_context_embed_mode=1")
		assert.Equal(t, []string{filepath.Join("one", "file.onnx")}, optionsFiles(t, "one"))

		require.NoError(t, os.RemoveAll(filepath.Dir(path)))
		require.NoError(t, os.Rename("folder", "moved"))
		for _, context := range []string{"model_ctx.onnx", "moved/model_ctx.onnx", "one/file.onnx"} {
			s := optionsOpen(t, g, context)
			assert.Equal(t, session.KindContext, s.Report().Kind)
			assert.Zero(t, s.Report().Builds)
			assert.Equal(t, 6.0, optionsRun(t, s, 1, 3), context)
		}

		data := harness.Must(os.ReadFile("moved/model_ctx.onnx"))(t)
		_, err := session.OpenBytes(t.Context(), data, optionsFor(t, g))
		assert.ErrorContains(t, err, "trt_ep_context_file_path")
		s := harness.Open(session.OpenBytes(t.Context(), data, optionsFor(t, g, "trt_ep_context_file_path=moved")))(t)
		assert.Equal(t, 6.0, optionsRun(t, s, 1, 3))

		// The same engine, named by paths that leave the model's folder.
		m := harness.Must(onnx.Parse(data, ""))(t)
		engine := "moved/" + harness.Must(epcontext.Engines(m))(t)[0].Path
		assert.True(t, strings.HasPrefix(engine, "moved/engines/"), engine)
		for _, outside := range []string{"../" + engine, harness.Must(filepath.Abs(engine))(t)} {
			m.GetGraph().GetNode()[0].SetAttr(onnx.StringAttr("ep_cache_context", outside))
			require.NoError(t, os.WriteFile("one/outside.onnx", harness.Must(m.Marshal())(t), 0o600))
			assert.ErrorContains(t, optionsError(t, g, "one/outside.onnx"), "folder")
		}
	})
}

func TestOptionsContextModelWaitsForTheFirstBuild(t *testing.T) {
	path := optionsModel(2, "N").File(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		context := filepath.Join(t.TempDir(), "context.onnx")
		s := optionsOpen(t, g, path, "trt_dump_ep_context_model=1", "trt_ep_context_file_path="+context)
		assert.NoFileExists(t, context)
		optionsRun(t, s, 2, 1)
		s = optionsOpen(t, g, context)
		assert.Equal(t, 6.0, optionsRun(t, s, 2, 3))
		_, err := s.Run(t.Context(), optionsInput(64, 1))
		assert.Error(t, err, "a loaded engine cannot be rebuilt")
	})
}

func TestOptionsStrippedEngines(t *testing.T) {
	const strip, rows = "trt_weight_stripped_engine_enable=1", 4096
	// y = factor * x, by way of a weight of 512 KiB.
	model := func(factor float32) *onnxtest.Graph {
		w := make([]float32, optionsWidth*rows)
		for i := range optionsWidth {
			w[i*(rows+1)] = 1
		}
		back := make([]float32, rows*optionsWidth)
		copy(back, harness.Must(tensor.Data[float32](optionsWeights(factor)))(t))
		return onnxtest.New().Input("x", tensor.TypeFloat32, 1, optionsWidth).
			Init("up", tensor.Of(w, optionsWidth, rows)).External("down", tensor.Of(back, rows, optionsWidth), "down.bin").
			Node("MatMul", "x up", "h").Node("Relu", "h", "r").Node("MatMul", "r down", "y").Output("y", tensor.TypeFloat32, 1, optionsWidth)
	}
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		path := model(2).File(t)
		if !g.Lib.Has(abi.FeatureWeightStripping) {
			err := optionsError(t, g, path, strip)
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, "trt_weight_stripped_engine_enable")
			return
		}
		for builds := 1; builds >= 0; builds-- {
			s := optionsOpen(t, g, path, strip)
			assert.Equal(t, 6.0, optionsRun(t, s, 1, 3))
			r := s.Report()
			assert.Equal(t, [2]int{builds, 1}, [2]int{r.Builds, r.Refits})
			assert.True(t, strings.HasSuffix(r.Partitions[0].CachePath, ".stripped.engine"))
			assert.Less(t, harness.Must(os.Stat(r.Partitions[0].CachePath))(t).Size(), int64(optionsWidth*rows*4/2))
		}

		t.Chdir(t.TempDir())
		folder := "trt_onnx_model_folder_path=" + filepath.Dir(path)
		for mode, load := range map[string][]string{"0": nil, "1": {strip}} {
			context := "mode" + mode + ".onnx"
			optionsOpen(t, g, path, strip, "trt_dump_ep_context_model=1", "trt_ep_context_file_path="+context, "trt_ep_context_embed_mode="+mode)
			assert.ErrorContains(t, optionsError(t, g, context, load...), "trt_onnx_model_folder_path")
			assert.Equal(t, 6.0, optionsRun(t, optionsOpen(t, g, context, append(load, folder)...), 1, 3))
		}
		assert.ErrorContains(t, optionsError(t, g, "mode0.onnx", "trt_onnx_model_folder_path="+filepath.Dir(model(3).File(t))), "weights")

		// An engine that has no weights must never run.
		s, err := session.Open(t.Context(), "mode1.onnx", optionsFor(t, g))
		if err == nil {
			_, err = harness.Close(t, s).Run(t.Context(), optionsInput(1, 1))
		}
		assert.Error(t, err)

		o := optionsFor(t, g)
		o.ContextModel.Original = harness.Must(os.ReadFile(path))(t)
		o.ContextModel.ExternalData = harness.Must(os.ReadFile(filepath.Join(filepath.Dir(path), "down.bin")))(t)
		require.NoError(t, os.RemoveAll(filepath.Dir(path)))
		assert.Equal(t, 6.0, optionsRun(t, harness.Open(session.Open(t.Context(), "mode0.onnx", o))(t), 1, 3))
	})
}

package gpu_test

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// zipped returns the files of dir, beneath "models/", in a file system whose files can only be read in order.
func zipped(t *testing.T, dir string) fs.FS {
	t.Helper()
	root := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(root, "models"), os.DirFS(dir)))
	var buf bytes.Buffer
	z := zip.NewWriter(&buf)
	require.NoError(t, z.AddFS(os.DirFS(root)))
	require.NoError(t, z.Close())
	return harness.Must(zip.NewReader(bytes.NewReader(buf.Bytes()), int64(buf.Len())))(t)
}

// twoFilesModel computes y = 2 * factor * x, with its weights in two files, and at an offset in one.
func twoFilesModel(factor float32, rows any) *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, rows, optionsWidth).
		External("a", optionsWeights(1), "w.bin").External("b", optionsWeights(factor), "w.bin").External("c", optionsWeights(2), "./more.bin").
		Node("MatMul", "x a", "p").Node("MatMul", "p b", "q").Node("MatMul", "q c", "y").Output("y", tensor.TypeFloat32, rows, optionsWidth)
}

func openFS(t *testing.T, g *harness.Target, fsys fs.FS, name string, settings ...string) *session.Session {
	t.Helper()
	return harness.Open(session.OpenFS(t.Context(), fsys, name, optionsFor(t, g, settings...)))(t)
}

func TestFSSharesEnginesWithTheDisk(t *testing.T) {
	path := twoFilesModel(3, 1).File(t)
	fsys := zipped(t, filepath.Dir(path))
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		for _, settings := range [][]string{nil, {"trt_fp16_enable=1"}} {
			s := openFS(t, g, fsys, "models/model.onnx", settings...)
			assert.Equal(t, 6.0, optionsRun(t, s, 1, 1))
			assert.Equal(t, 1, s.Report().Builds)
			assert.Equal(t, "models/model.onnx", s.Report().Path)
			assert.Zero(t, optionsOpen(t, g, path, settings...).Report().Builds)
		}
		other := zipped(t, filepath.Dir(twoFilesModel(4, 1).File(t)))
		assert.Equal(t, 8.0, optionsRun(t, openFS(t, g, other, "models/model.onnx"), 1, 1), "only the weights differ")

		plan, report, err := session.BuildFS(t.Context(), fsys, "models/model.onnx", optionsFor(t, g))
		require.NoError(t, err)
		assert.Zero(t, report.Builds)
		s := harness.Open(session.OpenFS(t.Context(), fstest.MapFS{"a.plan": {Data: plan}}, "a.plan", &session.Options{Library: g.Lib}))(t)
		assert.Equal(t, 6.0, optionsRun(t, s, 1, 1))
	})
}

func TestFSBuildsAfterItsFilesAreGone(t *testing.T) {
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		dir := filepath.Dir(twoFilesModel(3, "N").File(t))
		s := openFS(t, g, os.DirFS(dir), "model.onnx")
		require.NoError(t, os.RemoveAll(dir))
		assert.Equal(t, 6.0, optionsRun(t, s, 2, 1))
	})
}

func TestFSWithTheFallback(t *testing.T) {
	orttest.Require(t)
	fsys := zipped(t, filepath.Dir(onnxtest.New().Input("x", tensor.TypeFloat32, 1, optionsWidth).
		External("a", optionsWeights(2), "w.bin").External("b", optionsWeights(3), "w.bin").
		Node("MatMul", "x a", "p").Node("Softsign", "b", "c").Node("MatMul", "p c", "y").
		Output("y", tensor.TypeFloat32, 1, optionsWidth).File(t)))
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		s := openFS(t, g, fsys, "models/model.onnx", "fallback=1", "trt_op_types_to_exclude=Softsign")
		assert.InDelta(t, 1.5, optionsRun(t, s, 1, 1), 1e-5)
		assert.Greater(t, len(s.Report().Partitions), 1)
	})
}

func TestFSHoldsTheFilesOfAContextModel(t *testing.T) {
	original := zipped(t, filepath.Dir(twoFilesModel(3, 1).File(t)))
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		cases := map[string]func(*session.Options){
			"plain":     func(*session.Options) {},
			"encrypted": func(o *session.Options) { o.EngineCache.Cipher = optionsXOR{} },
		}
		if g.Lib.Has(abi.FeatureWeightStripping) {
			cases["stripped"] = func(o *session.Options) { o.Build.StripWeights = true }
		}
		for name, adjust := range cases {
			dir := t.TempDir()
			o := optionsFor(t, g, "trt_dump_ep_context_model=1", "trt_ep_context_file_path="+dir, "trt_engine_cache_path=engines")
			adjust(o)
			require.NoError(t, harness.Must(session.OpenFS(t.Context(), original, "models/model.onnx", o))(t).Close())
			if name == "stripped" {
				require.NoError(t, os.CopyFS(dir, harness.Must(fs.Sub(original, "models"))(t)))
			}
			o = &session.Options{Library: g.Lib}
			adjust(o)
			s := harness.Open(session.OpenFS(t.Context(), zipped(t, dir), "models/model_ctx.onnx", o))(t)
			assert.Equal(t, session.KindContext, s.Report().Kind, name)
			assert.Equal(t, 6.0, optionsRun(t, s, 1, 1), name)
		}
	})
}

func TestFSInAPool(t *testing.T) {
	model := func(factor float32) fs.FS { return zipped(t, filepath.Dir(twoFilesModel(factor, "N").File(t))) }
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		p := harness.Open(pool.OpenFS(t.Context(), model(3), "models/model.onnx", &pool.Options{MaxBatch: 4, Session: *optionsFor(t, g)}))(t)
		first := func() float64 {
			return harness.Floats(t, harness.Must(p.Run(t.Context(), optionsInput(3, 1)))(t)["y"])[0]
		}
		assert.Equal(t, 6.0, first())
		assert.ErrorIs(t, p.SwapFS(t.Context(), model(4), "model.onnx", nil), fs.ErrNotExist)
		require.NoError(t, p.SwapFS(t.Context(), model(4), "models/model.onnx", nil))
		assert.Equal(t, 8.0, first())
	})
}

func TestFSErrors(t *testing.T) {
	model := optionsExternalModel(2)
	escaping := onnxtest.New().Input("x", tensor.TypeFloat32, 1, optionsWidth).External("w", optionsWeights(1), "../w.bin").
		Node("MatMul", "x w", "y").Output("y", tensor.TypeFloat32, 1, optionsWidth)
	weights := &fstest.MapFile{Data: optionsWeights(2).Bytes()}
	fsys := fstest.MapFS{
		"w.bin": weights, "model.onnx": {Data: model.Bytes()}, "empty.onnx": {},
		"alone/model.onnx": {Data: model.Bytes()}, "alone/escaping.onnx": {Data: escaping.Bytes()},
		"short/model.onnx": {Data: model.Bytes()}, "short/w.bin": {Data: weights.Data[:8]},
		"lfs/model.onnx": {Data: model.Bytes()}, "lfs/w.bin": {Data: harness.Bytes(t, "lfs-pointer.onnx")},
	}
	for name, want := range map[string]string{
		"absent.onnx":         "go:embed",
		"./model.onnx":        "no leading",
		"alone":               "folder",
		"empty.onnx":          "empty",
		"alone/model.onnx":    "alone/w.bin is not in the fs.FS",
		"alone/escaping.onnx": "outside the model's folder",
		"short/model.onnx":    "incomplete",
		"lfs/model.onnx":      "git lfs",
	} {
		_, err := session.OpenFS(t.Context(), fsys, name, nil)
		assert.ErrorContains(t, err, want, name)
	}
	_, err := pool.OpenFS(t.Context(), nil, "model.onnx", nil)
	assert.ErrorContains(t, err, "nil")

	optionsEach(t, func(t *testing.T, g *harness.Target) {
		_, err := session.OpenFS(t.Context(), fsys, "model.onnx", optionsFor(t, g, "trt_int8_enable=1", "trt_int8_calibration_table_name=w.bin"))
		assert.ErrorContains(t, err, "calibration table w.bin")
		assert.NotErrorIs(t, err, fs.ErrNotExist, "it is found beside the model")

		path := model.File(t)
		o := optionsFor(t, g, "trt_dump_ep_context_model=1", "trt_ep_context_file_path="+path)
		_, err = session.OpenFS(t.Context(), os.DirFS(filepath.Dir(path)), "model.onnx", o)
		assert.ErrorContains(t, err, "would overwrite")
	})
}

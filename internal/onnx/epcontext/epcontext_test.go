package epcontext_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

const f32 = tensor.TypeFloat32

// The fixture was written by Python's onnx package. Its plans are short texts.
func TestFixtureKeepsOpening(t *testing.T) {
	m, err := onnx.Load("testdata/two_ctx.onnx")
	require.NoError(t, err)
	require.NoError(t, m.Check())
	require.True(t, epcontext.Has(m))
	engines, err := epcontext.Engines(m)
	require.NoError(t, err)
	require.Equal(t, []epcontext.Engine{
		{
			Name: "first", Path: "engines/first.stripped.engine", Stripped: true, Hardware: "90",
			ModelFile: "model.onnx", Source: epcontext.SourceTensorRT, SDKVersion: "10.16.1", Digest: "00ff",
		},
		{Name: "second", Plan: []byte("\xff\x00plan two"), Hardware: "80+"}, // no embed_mode means 1
	}, engines)

	plan, err := engines[0].Load(epcontext.Base(m, ""))
	require.NoError(t, err)
	assert.Equal(t, "plan one", string(plan))
	assert.NoError(t, engines[0].CheckDigest("00ff"))
	assert.ErrorContains(t, engines[0].CheckDigest("1234"), "other weights")
	assert.NoError(t, engines[1].CheckDigest("1234"))

	fromBytes := &onnx.Model{ModelProto: m.ModelProto}
	_, err = engines[0].Load(epcontext.Base(fromBytes, ""))
	assert.ErrorContains(t, err, "trt_ep_context_file_path")
	for _, option := range []string{"testdata", "testdata/two_ctx.onnx"} {
		_, err = engines[0].Load(epcontext.Base(fromBytes, option))
		assert.NoError(t, err)
	}
}

func node(attrs ...*onnx.AttributeProto) *onnx.NodeProto {
	return onnxtest.New().Node("com.microsoft.EPContext", "x", "y", attrs...).Proto().Node[0]
}

func pathNode(path string) *onnx.NodeProto {
	return node(onnx.IntAttr("embed_mode", 0), onnx.StringAttr("ep_cache_context", path))
}

func TestReadRefuses(t *testing.T) {
	plan := onnx.StringAttr("ep_cache_context", "plan")
	for want, n := range map[string]*onnx.NodeProto{
		"QNN":             node(plan, onnx.StringAttr("source", "QNN")),
		"embed_mode is 2": node(plan, onnx.IntAttr("embed_mode", 2)),
		"is empty":        node(),
		"is not a":        onnx.NewNode("Relu", "r", nil, nil),
	} {
		_, err := epcontext.Read(n)
		assert.ErrorContains(t, err, want)
	}
	for _, path := range []string{"/a.engine", "../a.engine", "a/../b.engine", `..\a.engine`, `C:\a.engine`, `\\a\b`, "a\x00"} {
		_, err := epcontext.Read(pathNode(path))
		assert.ErrorContains(t, err, "inside its folder", path)
	}
	e, err := epcontext.Read(pathNode(`.\cache\a.engine`))
	require.NoError(t, err)
	assert.Equal(t, "cache/a.engine", e.Path)
}

func TestPathsStayBeneathTheirFolder(t *testing.T) {
	outer := t.TempDir()
	base := filepath.Join(outer, "base")
	require.NoError(t, os.Mkdir(base, 0o755))
	relu := onnxtest.New().Input("x", f32, 1).Node("Relu", "x", "y").Output("y", f32, 1)
	outside := relu.Save(t, filepath.Join(outer, "outside.onnx"))
	relu.Save(t, filepath.Join(base, "inside.onnx"))

	path, err := epcontext.Engine{ModelFile: "inside.onnx"}.ModelPath(base)
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(base, "inside.onnx"), path)
	_, err = epcontext.Engine{ModelFile: "gone.onnx"}.ModelPath(base)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "trt_onnx_model_folder_path")

	names := []string{"../outside.onnx", outside, "."}
	if err := harness.TrySymlink(outside, filepath.Join(base, "link.onnx")); err == nil {
		names = append(names, "link.onnx")
	} else {
		t.Log("NOT TESTED: symbolic links:", err)
	}
	for _, name := range names {
		_, err := epcontext.Engine{Path: name}.Load(base)
		assert.Error(t, err, name)
		_, err = epcontext.Engine{ModelFile: name}.ModelPath(base)
		assert.Error(t, err, name)
	}
}

func TestNaming(t *testing.T) {
	t.Chdir(t.TempDir())
	dir, err := os.Getwd()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir("v1.2", 0o755))
	require.NoError(t, os.WriteFile("net.onnx", nil, 0o644))
	for option, want := range map[string]string{
		"":           "net_ctx.onnx",
		"v1.2":       "v1.2/net_ctx.onnx",
		"new/folder": "new/folder/net_ctx.onnx",
		"out/a.onnx": "out/a.onnx",
	} {
		target, err := epcontext.NewTarget("net.onnx", epcontext.Options{FilePath: option, EngineCachePath: "engines"})
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(dir, want), target.Path)
		assert.Equal(t, filepath.Join(dir, filepath.Dir(want), "engines"), target.EngineCachePath())
	}
	for want, o := range map[string]epcontext.Options{
		"trt_ep_context_embed_mode": {EmbedMode: 2},
		"must be relative":          {EngineCachePath: dir},
		"inside its folder":         {EngineCachePath: "../engines"},
		"the model itself":          {FilePath: "net.onnx"},
	} {
		_, err := epcontext.NewTarget("net.onnx", o)
		assert.ErrorContains(t, err, want)
	}
}

// split saves x → Mul → Add → Relu → Sub → y, and cuts it into two engines
// and two fallback parts that share a constant and an external weight.
func split(t *testing.T) (*onnx.Model, []epcontext.Part) {
	one := onnxtest.Attr("value", tensor.Of([]float32{1}, 1))
	original, err := onnx.Load(onnxtest.New().Input("x", f32, "n", 2).
		External("big", tensor.Of([]float32{7, 8}, 2), "weights.bin").
		External("w", tensor.Of([]float32{3, 4}, 2), "weights.bin").
		Node("Constant", "", "one", one).
		Node("Mul", "x big", "a").Node("Sum", "a w one", "b").Node("Relu", "b", "c").Node("Sum", "c w one", "y").
		Output("y", f32, "n", 2).File(t))
	require.NoError(t, err)
	piece := func(in, out string, weight int, nodes ...int) *onnx.Model {
		m := onnxtest.New().Input(in, f32, "n", 2).Output(out, f32, "n", 2).Model()
		m.Graph.Initializer = original.Graph.Initializer[weight : weight+1]
		for _, i := range nodes {
			m.Graph.Node = append(m.Graph.Node, original.Graph.Node[i])
		}
		return m
	}
	return original, []epcontext.Part{
		{Model: piece("x", "a", 0, 1), Engine: &epcontext.Engine{Plan: []byte("\xffone"), Stripped: true, Digest: "ab", Hardware: "90"}},
		{Model: piece("a", "b", 1, 0, 2)},
		{Model: piece("b", "c", 0, 3), Engine: &epcontext.Engine{Plan: []byte("two")}},
		{Model: piece("c", "y", 1, 0, 4)},
	}
}

func TestWrittenModelStandsAlone(t *testing.T) {
	for mode, files := range []int{4, 1} {
		original, parts := split(t)
		before, err := original.Marshal()
		require.NoError(t, err)
		out, moved := filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "moved")
		target, err := epcontext.NewTarget(original.Path, epcontext.Options{FilePath: out, EngineCachePath: "a/b", EmbedMode: mode})
		require.NoError(t, err)
		require.NoError(t, target.Write(original, parts))
		require.NoError(t, target.Write(original, parts))
		after, err := original.Marshal()
		require.NoError(t, err)
		assert.Equal(t, before, after)
		require.NoError(t, os.RemoveAll(original.Dir))
		require.NoError(t, os.Rename(out, moved))

		require.NoError(t, filepath.WalkDir(moved, func(_ string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() {
				files--
			}
			return err
		}))
		assert.Zero(t, files, "files missing or left over")

		m, err := onnx.Load(filepath.Join(moved, "model_ctx.onnx"))
		require.NoError(t, err)
		require.NoError(t, m.Check())
		assert.Equal(t, original.Inputs(), m.Inputs())
		assert.Equal(t, original.Outputs(), m.Outputs())
		assert.Equal(t, map[string]int{"com.microsoft.EPContext": 2, "Constant": 1, "Sum": 2}, m.OpCounts())
		assert.EqualValues(t, 1, m.Opset("com.microsoft"))
		assert.Len(t, m.Graph.ValueInfo, 3, "each edge needs its type")
		require.Len(t, m.Graph.Initializer, 1, "the engines' weights stay out")
		w, err := m.Tensor(m.Graph.Initializer[0])
		require.NoError(t, err)
		assert.Equal(t, tensor.Of([]float32{3, 4}, 2).Bytes(), w.Bytes())

		engines, err := epcontext.Engines(m)
		require.NoError(t, err)
		require.Len(t, engines, 2)
		for i, e := range engines {
			plan, err := e.Load(epcontext.Base(m, ""))
			require.NoError(t, err)
			assert.Equal(t, parts[2*i].Engine.Plan, plan)
			assert.Equal(t, parts[2*i].Engine.Digest, e.Digest)
			assert.Equal(t, "model.onnx", e.ModelFile)
			assert.Equal(t, mode == 0 && i == 0, e.Stripped)
		}
	}
}

func TestFailedWriteKeepsTheOldModel(t *testing.T) {
	original, parts := split(t)
	target, err := epcontext.NewTarget(original.Path, epcontext.Options{FilePath: t.TempDir()})
	require.NoError(t, err)
	require.NoError(t, target.Write(original, parts))
	parts[0].Engine.Plan = []byte("newer")
	require.NoError(t, os.Truncate(filepath.Join(original.Dir, "weights.bin"), 1))
	require.ErrorContains(t, target.Write(original, parts), `"w"`)

	m, err := onnx.Load(target.Path)
	require.NoError(t, err)
	require.NoError(t, m.Check())
	engines, err := epcontext.Engines(m)
	require.NoError(t, err)
	plan, err := engines[0].Load(m.Dir)
	require.NoError(t, err)
	assert.Equal(t, "\xffone", string(plan))
	temps, err := filepath.Glob(filepath.Join(m.Dir, ".*"))
	require.NoError(t, err)
	assert.Empty(t, temps)
}

func TestWriteSparesTheOriginalsWeights(t *testing.T) {
	original, parts := split(t)
	weights := filepath.Join(original.Dir, "weights.bin")
	before, err := os.ReadFile(weights)
	require.NoError(t, err)
	target, err := epcontext.NewTarget(original.Path, epcontext.Options{FilePath: weights})
	require.NoError(t, err)
	assert.ErrorContains(t, target.Write(original, parts), "external weights")
	after, err := os.ReadFile(weights)
	require.NoError(t, err)
	assert.Equal(t, before, after)
}

func TestEmbeddingStopsAt2GiB(t *testing.T) {
	original, parts := split(t)
	plan := make([]byte, 1<<30) // never touched, so it takes no memory
	parts[0].Engine.Plan, parts[2].Engine.Plan = plan, plan
	target, err := epcontext.NewTarget(original.Path, epcontext.Options{FilePath: t.TempDir(), EmbedMode: 1})
	require.NoError(t, err)
	assert.ErrorContains(t, target.Write(original, parts), "trt_ep_context_embed_mode to 0")
	assert.NoFileExists(t, target.Path)
}

func TestAssembleNeedsEveryPart(t *testing.T) {
	original, parts := split(t)
	_, err := epcontext.Assemble(original, parts[1:])
	assert.ErrorContains(t, err, "do not make up the model")

	whole, err := epcontext.Assemble(original, []epcontext.Part{{Model: original, Engine: parts[2].Engine}})
	require.NoError(t, err)
	require.Len(t, whole.Graph.Node, 1)
	assert.Equal(t, []string{"x"}, whole.Graph.Node[0].Input)
	assert.Empty(t, whole.Graph.Initializer)
}

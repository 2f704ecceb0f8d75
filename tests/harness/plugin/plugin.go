// Package plugin compiles a small TensorRT plugin library for tests. It is plain C, with vtables from
// package ctable: an IPluginV2DynamicExt on line 8 and an IPluginV3 elsewhere.
//
// The plugin swaps the halves of a float32 tensor. Its attribute "workspace" is the bytes of scratch
// memory that it asks for and writes to. The fake libraries register it but do its work themselves.
//
// A plugin stays registered until the process ends. A test that needs it absent at first takes a
// [Variant] with a name of its own.
package plugin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness/cc"
	"github.com/puretrt/puretrt/tests/harness/ctable"
	"github.com/puretrt/puretrt/trt"
)

// Name is the default plugin's name, and the type of its ONNX node.
const Name = "SwapHalves"

//go:embed c
var sources embed.FS

// Variant is one build of the plugin.
type Variant struct {
	// Suffix is added to [Name].
	Suffix string
	// Exported makes a library for TensorRT's loadLibrary, which exports its creator and can be
	// embedded in a plan. By default the library registers the plugin as it is loaded.
	Exported bool
}

// Build returns the path of the default plugin's library for lib.
func Build(t testing.TB, lib *trt.Library) string {
	t.Helper()
	return Variant{}.Build(t, lib)
}

// Model returns an ONNX model of the default plugin. See [Variant.Model].
func Model(workspace int32) []byte { return Variant{}.Model(workspace) }

// Want returns the model's result for x.
func Want(x []float32) []float32 { return slices.Concat(x[len(x)/2:], x[:len(x)/2]) }

// Name returns the plugin's name.
func (v Variant) Name() string { return Name + v.Suffix }

// Model returns an ONNX model that takes x and gives y, both float32 of shape 2x4, as [Want] does.
func (v Variant) Model(workspace int32) []byte {
	// The negations keep the plugin's copies within device memory, wherever x and y are.
	return onnxtest.New().Input("x", tensor.TypeFloat32, 2, 4).
		Node("Neg", "x", "negated").
		Node("test.puretrt."+v.Name(), "negated", "swapped", onnxtest.Attr("workspace", int64(workspace))).
		Node("Neg", "swapped", "y").
		Output("y", tensor.TypeFloat32, 2, 4).Bytes()
}

// Build compiles the library for lib, and returns its path. The path is the same each
// time, since a second copy could not register. The file must not be changed.
func (v Variant) Build(t testing.TB, lib *trt.Library) string {
	t.Helper()
	table, err := abi.Resolve(lib.Version(), true)
	require.NoError(t, err)
	tensorRT, err := filepath.Abs(lib.File().Path)
	require.NoError(t, err)
	cudart, _ := cuda.Installed() // Without a GPU the plugin is never run.
	form, exported := "c/v3.c", 0
	if lib.Version().Line == abi.Line8 {
		form = "c/v2.c"
	}
	if v.Exported {
		exported = 1
	}

	args := []string{"-std=gnu11", "-Wno-unused-parameter", "-fvisibility=hidden",
		fmt.Sprintf("-DNAME=%q", v.Name()), fmt.Sprint("-DEXPORTED=", exported),
		fmt.Sprintf("-DTENSORRT_PATH=%q", tensorRT), fmt.Sprintf("-DCUDART_PATH=%q", cudart.Path), "c/plugin.c", form}
	header := ctable.Header(table)
	inputs := fmt.Appendln(header, runtime.GOARCH, cc.Identity(), args)
	for _, name := range []string{"c/plugin.h", "c/plugin.c", form} {
		source, err := sources.ReadFile(name)
		require.NoError(t, err)
		inputs = append(inputs, source...)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	name := sharedlib.Name(fmt.Sprintf("%s-%.8x", v.Name(), sha256.Sum256(inputs)), "0")
	path := filepath.Join(cache, "puretrt-plugin", name)
	if _, err := os.Stat(path); err == nil {
		return path
	}

	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, sources))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "c", "table.h"), header, 0o600))
	require.NoError(t, cc.Shared(dir, name, args...))
	image, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, files.Write(path, bytes.NewReader(image)))
	return path
}

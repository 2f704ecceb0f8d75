package real_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/cc"
	"github.com/puretrt/puretrt/tests/harness/ctable"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

func runtimeEachLibrary(t *testing.T, body func(t *testing.T, lib *trt.Library)) {
	if len(harness.Libraries()) == 0 {
		t.Skip("SKIPPED: needs TensorRT: run `puretrt install`")
	}
	for _, lib := range harness.Libraries() {
		t.Run(fmt.Sprint(lib.Version(), "-", lib.File().Flavor), func(t *testing.T) { body(t, lib) })
	}
}

func TestRuntimeListsStockPlugins(t *testing.T) {
	runtimeEachLibrary(t, func(t *testing.T, lib *trt.Library) {
		plugins := harness.Must(lib.Plugins())(t)
		t.Log(len(plugins), "plugins")
		require.NoError(t, lib.LoadPlugins())
		assert.Equal(t, plugins, harness.Must(lib.Plugins())(t))
		stock, err := lib.File().OpenPlugins()
		if err != nil {
			t.Skip("this library has no stock plugins beside it")
		}
		require.NoError(t, lib.LoadPlugins(stock.Path()), "naming the stock library does no harm")
		assert.True(t, slices.ContainsFunc(plugins, func(p trt.Plugin) bool { return p.Name == "ROIAlign_TRT" }), plugins)
		if lib.File().Flavor == loader.Full {
			assert.Contains(t, plugins, trt.Plugin{Name: "EfficientNMS_TRT", Version: "1"})
			assert.Greater(t, len(plugins), 40)
			if lib.Version().Line != abi.Line8 {
				assert.Contains(t, plugins, trt.Plugin{Name: "ROIAlign_TRT", Version: "2"}, "a V3 creator")
			}
		}
	})
}

// runtimeCreator is a plugin library with one creator, which can be listed and nothing more.
const runtimeCreator = `
#include <stdint.h>
typedef void (*Function)(void);
typedef struct { const char *kind; int32_t major, minor; } Info;
static const char *name(void) { return NAME; }
static const char *version(void) { return "7"; }
static const char *space(void) { return "ours"; }
static void ignore(void) {}
#ifdef SLOT_IPluginCreatorV3One_getPluginName
static int32_t language(void) { return 0; }
#ifdef _WIN32
static Info *info(void *self, Info *result) { return (void)self, *result = (Info){"PLUGIN CREATOR_V3ONE", 1, 0}, result; }
#else
static Info info(void) { return (Info){"PLUGIN CREATOR_V3ONE", 1, 0}; }
#endif
#define AT(method) [2 + SLOT_IPluginCreatorV3One_##method] = (Function)
#define OTHERS AT(getAPILanguage) language, AT(getInterfaceInfo) info
#else
static int32_t release(void) { return TRT_MAJOR * 1000 + TRT_MINOR * 100 + TRT_PATCH; }
#define AT(method) [2 + SLOT_IPluginCreator_##method] = (Function)
#define OTHERS AT(getTensorRTVersion) release, AT(setPluginNamespace) ignore
#endif
static Function vtable[16] = {AT(getPluginName) name, AT(getPluginVersion) version, AT(getPluginNamespace) space, OTHERS};
static Function *creator = vtable + 2;

#ifdef SELF
#ifndef SLOT_IPluginRegistry_registerCreator_2
#define SLOT_IPluginRegistry_registerCreator_2 SLOT_IPluginRegistry_registerCreator
#endif
Function **getPluginRegistry(void);
__attribute__((constructor)) static void start(void) {
  Function **registry = getPluginRegistry();
  ((void (*)(void *, void *, const char *))(*registry)[SLOT_IPluginRegistry_registerCreator_2])(registry, &creator, space());
  ignore();
}
#else
void setLoggerFinder(void) { ignore(); }
void *getCreators(int32_t *count) {
  static void *all[] = {&creator};
  *count = 1;
  return all;
}
void *getPluginCreators(int32_t *count) { return getCreators(count); }
#endif
`

var runtimePluginCount atomic.Int32

// runtimeCompile returns the path of a plugin library that is linked with lib.
func runtimeCompile(t *testing.T, lib *trt.Library, name string, flags ...string) string {
	table := harness.Must(abi.Resolve(lib.Version(), true))(t)
	return cc.Library(t, sharedlib.Name("plugin", "0"), runtimeCreator, append(flags,
		"-std=c11", "-include", cc.Path(harness.Save(t, "table.h", ctable.Header(table))), fmt.Sprintf("-DNAME=%q", name), cc.Path(lib.File().Path))...)
}

func TestRuntimeLoadsPluginLibraries(t *testing.T) {
	runtimeEachLibrary(t, func(t *testing.T, lib *trt.Library) {
		harness.Isolated(t, func() {
			// With two releases of one soname in the process, a library would register itself with the first.
			first := harness.Libraries()[slices.IndexFunc(harness.Libraries(), func(l *trt.Library) bool {
				return filepath.Base(l.File().Path) == filepath.Base(lib.File().Path)
			})]
			kinds := []string{"-DEXPORTED"}
			if first == lib {
				kinds = append(kinds, "-DSELF")
			}
			for _, kind := range kinds {
				name := fmt.Sprint("Test", runtimePluginCount.Add(1))
				path := runtimeCompile(t, lib, name, kind)
				require.NoError(t, lib.LoadPlugins(path, path), kind)
				assert.Contains(t, harness.Must(lib.Plugins())(t), trt.Plugin{Name: name, Version: "7", Namespace: "ours"}, kind)

				err := lib.LoadPlugins(runtimeCompile(t, lib, name, "-DEXPORTED"))
				assert.ErrorContains(t, err, "registered already")
			}
			assert.ErrorIs(t, lib.LoadPlugins(filepath.Join(t.TempDir(), "absent.so")), loader.ErrNotFound)
			assert.ErrorContains(t, lib.LoadPlugins(harness.File(t, "mlp.onnx")), "mlp.onnx")
			for _, other := range harness.Libraries() {
				if other.Version().Line != lib.Version().Line {
					assert.ErrorContains(t, lib.LoadPlugins(runtimeCompile(t, other, "Foreign", "-DSELF")), "PURETRT_LINE="+string(other.Version().Line))
					break
				}
			}
		})
	})
}

// RTX makes a runtime without a driver, and goes on until it needs the GPU. The fake
// CUDA runtime only gets puretrt past its own check: TensorRT does not use it.
func TestRuntimeOfRTXIsCalledAtTheRightSlots(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		const planVariable = "RUNTIME_TEST_PLAN"
		if !harness.InChild() {
			path := harness.Save(t, "mlp.plan", b.plan(t, harness.Bytes(t, "mlp.onnx"), nil))
			libs := harness.Must(fake.Build())(t).CUDA + string(filepath.ListSeparator) + os.Getenv("PURETRT_LIB_PATH")
			output, err := harness.Child(t, planVariable+"="+path, "PURETRT_LIB_PATH="+libs).CombinedOutput()
			t.Logf("%s", output)
			assert.NoError(t, err)
			return
		}
		var recorded []string
		r := harness.Open(b.lib.NewRuntime(&trt.RuntimeOptions{
			Logger: slog.New(slog.DiscardHandler), OnError: func(code, text string) { recorded = append(recorded, code+" "+text) },
		}))(t)
		plan := harness.Must(os.ReadFile(os.Getenv(planVariable)))(t)
		// TensorRT names the method in its error, which proves the slot.
		for method, load := range map[string]func() (*trt.Engine, error){
			"IRuntime::deserializeCudaEngineV2:": func() (*trt.Engine, error) { return r.LoadFile(os.Getenv(planVariable)) },
			"IRuntime::deserializeCudaEngine:":   func() (*trt.Engine, error) { return r.LoadReader(iotest.HalfReader(bytes.NewReader(plan))) },
		} {
			recorded = nil
			e, err := load()
			t.Logf("%+v", err)
			if err != nil { // it loads where there is a GPU
				assert.Contains(t, strings.Join(recorded, "\n"), method)
			}
			assert.NoError(t, e.Close())
		}
		_, err := b.lib.NewRuntime(&trt.RuntimeOptions{LeanRuntime: os.Getenv(planVariable), Logger: slog.New(slog.DiscardHandler)})
		assert.ErrorContains(t, err, "IRuntime::loadRuntime:")
	})
}

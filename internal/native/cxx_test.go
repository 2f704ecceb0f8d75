package native

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tests/harness/cc"
)

// These tests cross to and from C++ classes that have the tables' signatures, so the compiler decides where each argument goes.

var (
	testAddSlice       = Method4[Ptr, Ptr, Dims, Dims, Dims]("VNetworkDefinition", "addSlice")
	testAddConstant    = Method2[Ptr, Dims, Weights]("VNetworkDefinition", "addConstant")
	testAddScale       = Method6[Ptr, Ptr, int32, Weights, Weights, Weights, int32]("VNetworkDefinition", "addScaleNd")
	testAddConvolution = Method5[Ptr, Ptr, int64, Dims, Weights, Weights]("VNetworkDefinition", "addConvolutionNd")
	testAddLRN         = Method5[Ptr, Ptr, int64, float32, float32, float32]("VNetworkDefinition", "addLRN")
	testProfileShape   = Method3[Dims, string, int32, int32]("VCudaEngine", "getProfileShape")
	testWeights        = Method0[Weights]("VConstantLayer", "getWeights")
	testRangeMax       = Method0[float32]("VTensor", "getDynamicRangeMax")

	testAddConvolution8 = Method5[Ptr, Ptr, int32, Dims, Weights, Weights]("VNetworkDefinition", "addConvolutionNd")
	testAddLRN8         = Method5[Ptr, Ptr, int32, float32, float32, float32]("VNetworkDefinition", "addLRN")
)

var cxxTypes = map[string]string{
	"void": "void", "bool": "bool", "i8": "int8_t", "i32": "int32_t", "u32": "uint32_t", "i64": "int64_t", "u64": "uint64_t",
	"f32": "float", "f64": "double", "str": "char const *", "ptr": "void *", "dims": "Dims", "&dims": "Dims const &",
	"weights": "Weights", "info": "Info", "struct:DimsHW": "Dims", "struct:DimsExprs": "DimsExprs",
}

// inSlotOrder returns the methods that a class's vtable has on this system.
func inSlotOrder(l *Library, class string) []abi.Method {
	methods := slices.DeleteFunc(l.Table.Vtable(class), func(m abi.Method) bool { return SlotOf(m) < 0 })
	slices.SortFunc(methods, func(a, b abi.Method) int { return SlotOf(a) - SlotOf(b) })
	return methods
}

// cxxClass declares a class whose method m<slot> has the signature of each slot. body defines it.
func cxxClass(l *Library, class string, body func(m abi.Method, args string) string) string {
	text := "struct " + class + " {\n"
	for _, m := range inSlotOrder(l, class) {
		var params, args []string
		for i, kind := range m.Params {
			params, args = append(params, fmt.Sprintf("%s a%d", cxxTypes[kind], i)), append(args, fmt.Sprint("a", i))
		}
		text += fmt.Sprintf("virtual %s m%d(%s) %s\n", cxxTypes[m.Result], m.Slot, strings.Join(params, ", "), body(m, strings.Join(args, ", ")))
	}
	return text + "};\n"
}

// compileCXX builds source, and returns a way to call its C functions.
func compileCXX(t *testing.T, l *Library, source string) func(name string, args ...uintptr) uintptr {
	dir := t.TempDir()
	header, err := os.ReadFile("testdata/values.h")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "test.cpp"), append(header, source...), 0o600))
	require.NoError(t, cc.Run(dir, append(cxxCompiler(t), "-std=c++17", "-O1", "-shared", "-fno-rtti", "-fno-exceptions",
		fmt.Sprintf("-DDIM=int%d_t", l.Table.DimsBits()), "-o", "test.dll", "test.cpp")))
	image, err := os.ReadFile(filepath.Join(dir, "test.dll"))
	require.NoError(t, err)
	lib, err := loader.OpenImage("test", image)
	require.NoError(t, err)
	return func(name string, args ...uintptr) uintptr {
		fn, err := lib.Symbol(name)
		require.NoError(t, err)
		return CallC(fn, args...)
	}
}

// eachDimsWidth runs body on line 8, which passes 32-bit Dims by value, and on line 10.
func eachDimsWidth(t *testing.T, body func(t *testing.T, s *Scope)) {
	t.Run("8", func(t *testing.T) { body(t, testScope(t, abi.Line8, 8, 6)) })
	t.Run("10", func(t *testing.T) { body(t, testScope(t, abi.Line10, 10, 16)) })
}

func TestCallsIntoCXX(t *testing.T) {
	eachDimsWidth(t, func(t *testing.T, s *Scope) {
		results := map[string]string{"void": "", "ptr": "(void *)77", "dims": "{3, {4, -1, 6}}", "weights": "{1, (void *)2, 3}", "f32": "0.25f"}
		var source string
		for _, class := range []string{"VNetworkDefinition", "VCudaEngine", "VConstantLayer", "VTensor"} {
			source += cxxClass(s.Lib, class, func(m abi.Method, args string) string {
				result, ok := results[m.Result]
				if !ok {
					result = "{}"
				}
				return fmt.Sprintf("{ record(%s); return %s; }", args, result)
			})
			// A public object points to its implementation from its second word, and a layer from its third.
			source += fmt.Sprintf(`EXPORT void *get%[1]s() { static %[1]s impl; static void *object[] = {0, &impl, &impl}; return object; }`+"\n", class)
		}
		cxx, c := compileCXX(t, s.Lib, source), testCall(t, s)
		network := cxx("getVNetworkDefinition")
		saw := func(want string, result Ptr) {
			t.Helper()
			require.NoError(t, c.Err())
			assert.Equal(t, want, strings.TrimSpace(GoString(cxx("recorded"))))
			assert.Equal(t, Ptr(77), result)
		}
		dims := func(d ...int64) Dims { return DimsOf(d) }
		w1, w2, w3 := Weights{11, 12, 13}, Weights{21, 22, 1 << 40}, Weights{31, 32, 33}

		saw("9 1 2 3 4 5 6 7 8 -1 -2 30", testAddSlice.Call(c, network, 9, dims(1, 2, 3, 4, 5, 6, 7, 8), dims(-1, -2), dims(30)))
		saw("5 6 11 12 13", testAddConstant.Call(c, network, dims(5, 6), w1))
		saw("9 2 11 12 13 21 22 1099511627776 31 32 33 -4", testAddScale.Call(c, network, 9, 2, w1, w2, w3, -4))
		const convolution, lrn = "9 64 3 5 11 12 13 31 32 33", "9 5 0.5 -1.25 2"
		if s.Lib.dims32 {
			saw(convolution, testAddConvolution8.Call(c, network, 9, 64, dims(3, 5), w1, w3))
			saw(lrn, testAddLRN8.Call(c, network, 9, 5, 0.5, -1.25, 2))
		} else {
			saw(convolution, testAddConvolution.Call(c, network, 9, 64, dims(3, 5), w1, w3))
			saw(lrn, testAddLRN.Call(c, network, 9, 5, 0.5, -1.25, 2))
		}

		assert.Equal(t, dims(4, -1, 6), testProfileShape.Call(c, cxx("getVCudaEngine"), "x", 1, 2))
		assert.Equal(t, "x 1 2 ", GoString(cxx("recorded")))
		assert.Equal(t, Weights{1, 2, 3}, testWeights.Call(c, cxx("getVConstantLayer")))
		assert.Equal(t, float32(0.25), testRangeMax.Call(c, cxx("getVTensor")))
		assert.Zero(t, testing.AllocsPerRun(10, func() { testAddSlice.Call(c, network, 9, dims(1), dims(2), dims(3)) }))
	})
}

// C++ calls every method of each interface with arguments that say their position, and records the result.
func TestCallbacksFromCXX(t *testing.T) {
	eachDimsWidth(t, func(t *testing.T, s *Scope) {
		l := s.Lib
		classes := slices.DeleteFunc([]string{
			"IPluginV2DynamicExt", "IPluginV3", "IPluginV3OneCore", "IPluginV3OneBuild", "IPluginV3OneRuntime", "IDebugListener", "IProfiler",
		}, func(class string) bool { return l.Table.Vtable(class) == nil })
		var source string
		for _, class := range classes {
			source += cxxClass(l, class, func(abi.Method, string) string { return "= 0;" })
			for _, m := range inSlotOrder(l, class) {
				var args []string
				for i, kind := range m.Params {
					literal := map[string]string{"f32": "1.5f", "&dims": "Dims{2, {8, 9}}", "str": `"text"`, "bool": "true"}[kind]
					args = append(args, cmp.Or(literal, fmt.Sprintf("(%s)%d", cxxTypes[kind], 100+i)))
				}
				call := fmt.Sprintf("o->m%d(%s)", m.Slot, strings.Join(args, ", "))
				if m.Result == "void" {
					call = "(" + call + `, "void")`
				}
				source += fmt.Sprintf(`EXPORT void call%[1]s%[2]d(%[1]s *o) { record(%[3]s); }`+"\n", class, m.Slot, call)
			}
		}
		cxx := compileCXX(t, l, source)

		for _, class := range classes {
			methods, called := Methods{}, -1
			for _, m := range l.Table.Vtable(class) {
				methods[m.Name+"("+strings.Join(m.Params, ",")+")"] = func(a Args) uintptr {
					called = m.Slot
					checkCallbackArgs(t, l, m, a)
					a.Return(DimsOf([]int64{1, 2, 3, 4, 5, 6, 7, int64(m.Slot)}))
					if m.Result == "str" {
						return ConstantString("name")
					}
					return 1
				}
			}
			o, err := l.NewObject(class, methods)
			require.NoError(t, err)
			for _, m := range inSlotOrder(l, class) {
				cxx(fmt.Sprint("call", class, m.Slot), o.Ptr())
				dims := fmt.Sprint("1 2 3 4 5 6 7 ", m.Slot)
				want := map[string]string{"void": "void", "str": "name", "info": cmp.Or(string(pluginInterfaces[class].kind), class), "dims": dims, "struct:DimsExprs": dims}[m.Result]
				assert.Equal(t, cmp.Or(want, "1")+" ", GoString(cxx("recorded")), "%s::%s", class, m.Name)
				assert.True(t, called == m.Slot || m.Result == "info", "%s::%s reached slot %d", class, m.Name, called)
			}
			l.Free(o)
		}
	})
}

func checkCallbackArgs(t *testing.T, l *Library, m abi.Method, a Args) {
	for i, kind := range m.Params {
		switch kind {
		case "f32":
			assert.Equal(t, float32(1.5), a.Float(), m.Name)
		case "&dims":
			assert.Equal(t, DimsOf([]int64{8, 9}), a.Dims(l, i), m.Name)
		case "str":
			assert.Equal(t, "text", a.String(i), m.Name)
		case "bool":
			assert.Equal(t, uint8(1), uint8(a.Word(i)), m.Name)
		default:
			assert.Equal(t, int32(100+i), int32(a.Word(i)), "argument %d of %s", i, m.Name)
		}
	}
}

func TestEveryPluginInterfaceCanBeImplemented(t *testing.T) {
	for _, v := range abi.Releases() {
		table, err := abi.Resolve(v, false)
		require.NoError(t, err)
		l := &Library{dims32: table.DimsBits() == 32}
		for _, class := range []string{
			"IPluginV2", "IPluginV2Ext", "IPluginV2IOExt", "IPluginV2DynamicExt", "IPluginCreator",
			"IPluginV3", "IPluginV3OneCore", "IPluginV3OneBuild", "IPluginV3OneBuildV2", "IPluginV3OneRuntime", "IPluginCreatorV3One",
		} {
			vtable := table.Vtable(class)
			_, ok := l.thunksFor(vtable)
			assert.Equal(t, vtable != nil, ok, "%s of %s", class, v)
		}
	}
}

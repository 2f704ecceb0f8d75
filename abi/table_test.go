package abi_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
)

// The figures in these tests were established apart from the generator, from
// clang's layouts and real libraries. Do not copy them from the tables.

// version reads "10.16.1"; major version 1 and 2 are RTX.
func version(t *testing.T, s string) abi.Version {
	t.Helper()
	var v abi.Version
	_, err := fmt.Sscanf(s, "%d.%d.%d", &v.Major, &v.Minor, &v.Patch)
	require.NoError(t, err)
	v.Line = abi.Line(fmt.Sprint(v.Major))
	if v.Major <= 2 {
		v.Line = abi.LineRTX
	}
	return v
}

func table(t *testing.T, s string) *abi.Table {
	t.Helper()
	tab, err := abi.Resolve(version(t, s), false)
	require.NoError(t, err)
	return tab
}

func slotOf(tab *abi.Table, class, name string) int {
	return slices.IndexFunc(tab.Vtable(class), func(m abi.Method) bool { return m.Name == name })
}

func names(methods []abi.Method) string {
	var all []string
	for _, m := range methods {
		all = append(all, m.Name)
	}
	return strings.Join(all, " ")
}

var columns = []string{"8.6.1", "10.16.1", "11.1.0", "1.4.0", "1.6.1"}

func TestSlots(t *testing.T) {
	for _, c := range []struct {
		class, name string
		slots       []int
	}{
		{"VBuilder", "buildSerializedNetwork", []int{17, 14, 11, 14, 11}},
		{"VCudaEngine", "getNbIOTensors", []int{45, 30, 26, 28, 26}},
		{"VExecutionContext", "setTensorAddress", []int{32, 24, 23, 24, 23}},
		{"VExecutionContext", "enqueueV3", []int{44, 37, 36, 37, 36}},
		{"IParser", "~delete", []int{10, 9, 7, 9, 7}},
	} {
		for i, release := range columns {
			assert.Equal(t, c.slots[i], slotOf(table(t, release), c.class, c.name), "%s::%s in %s", c.class, c.name, release)
		}
	}
}

func TestCallbackLayouts(t *testing.T) {
	const (
		d = "~complete ~delete"
		v = "getAPILanguage getInterfaceInfo " + d
	)
	for _, c := range []struct{ class, releases, want string }{
		{"ILogger", "8.6.1 10.16.1 1.4.0", "log " + d},
		{"ILogger", "11.1.0 1.5.0", v + " log"},
		{"IProfiler", "8.6.1 10.16.1 1.4.0", "reportLayerTime " + d},
		{"IProfiler", "11.1.0 1.5.0", v + " reportLayerTime"},
		{"IGpuAllocator", "8.6.1", "allocate free " + d + " reallocate deallocate"},
		{"IGpuAllocator", "10.0.1 11.1.0 1.4.0 1.6.1", v + " allocate reallocate deallocate allocateAsync deallocateAsync"},
		{"IOutputAllocator", "8.5.1", "getInterfaceVersion reallocateOutput notifyShape"},
		{"IOutputAllocator", "8.5.3 8.6.1", "getInterfaceVersion reallocateOutput notifyShape " + d},
		{"IOutputAllocator", "10.16.1 11.1.0", v + " reallocateOutput reallocateOutputAsync notifyShape"},
		{"IOutputAllocator", "1.4.0 1.6.1", v + " reallocateOutputAsync notifyShape"},
		{"IProgressMonitor", "10.0.1 11.1.0 1.6.1", v + " phaseStart stepComplete phaseFinish"},
		{"IStreamReader", "10.0.1", v + " read"},
		{"IStreamReaderV2", "10.7.0 11.1.0", v + " read seek"},
	} {
		for release := range strings.FieldsSeq(c.releases) {
			assert.Equal(t, c.want, names(table(t, release).Vtable(c.class)), "%s in %s", c.class, release)
		}
	}
	assert.Len(t, table(t, "8.6.1").Vtable("IErrorRecorder"), 2+8)
	assert.Len(t, table(t, "10.16.1").Vtable("IErrorRecorder"), 4+8)
}

func TestVariants(t *testing.T) {
	t.Run("8.6.0 has four registry methods at slot 3", func(t *testing.T) {
		early, final := table(t, "8.6.0").Vtable("IPluginRegistry"), table(t, "8.6.1").Vtable("IPluginRegistry")
		require.Len(t, early, len(final))
		assert.ElementsMatch(t, strings.Fields(names(final[len(final)-4:])), strings.Fields(names(early[3:7])))
		assert.Equal(t, names(final[3:len(final)-4]), names(early[7:]))
	})
	t.Run("8.6.0's parser is the library's, not the header's", func(t *testing.T) {
		assert.Equal(t, "~complete ~delete getUsedVCPluginLibraries", names(table(t, "8.6.0").Vtable("IParser")[9:]))
	})
	t.Run("10.8 has addCumulative at slot 63", func(t *testing.T) {
		before := table(t, "10.7.0").Vtable("VNetworkDefinition")
		for _, release := range []string{"10.8.0", "10.8.1"} {
			odd := table(t, release).Vtable("VNetworkDefinition")
			assert.Equal(t, "addCumulative", odd[63].Name)
			assert.Equal(t, names(before[63:]), names(odd[64:len(before)+1]))
		}
		after := table(t, "10.9.0")
		assert.Equal(t, before, after.Vtable("VNetworkDefinition")[:len(before)])
		assert.GreaterOrEqual(t, slotOf(after, "VNetworkDefinition", "addCumulative"), len(before))
	})
}

func TestNothingBeforeItsRelease(t *testing.T) {
	assert.Equal(t, -1, slotOf(table(t, "10.0.1"), "VCudaEngine", "getDeviceMemorySizeV2"))
	assert.Positive(t, slotOf(table(t, "10.16.1"), "VCudaEngine", "getDeviceMemorySizeV2"))
	assert.Nil(t, table(t, "10.6.0").Vtable("IStreamReaderV2"))
	assert.Nil(t, table(t, "8.6.1").Vtable("IProgressMonitor"))
	assert.Nil(t, table(t, "8.6.1").Vtable("NoSuchClass"))
	assert.NotContains(t, table(t, "10.6.0").ClassNames(), "IStreamReaderV2")
	assert.Contains(t, table(t, "10.7.0").ClassNames(), "IStreamReaderV2")
	assert.Equal(t, table(t, "10.1.0").Vtable("IParser"), table(t, "10.13.0").Vtable("IParser"),
		"without a parser header, a release has the slots of the last one seen")

	_, ok := table(t, "8.5.3").Enum("BuilderFlag", "kVERSION_COMPATIBLE")
	assert.False(t, ok)
	_, ok = table(t, "8.5.3").EnumName("BuilderFlag", 15)
	assert.False(t, ok)
}

func TestEnums(t *testing.T) {
	const none = -1
	for _, c := range []struct {
		enum, name string
		values     []int
	}{
		{"BuilderFlag", "kTF32", []int{7, 6, 6, 6, 6}},
		{"BuilderFlag", "kVERSION_COMPATIBLE", []int{15, 13, 12, 13, 12}},
		{"BuilderFlag", "kFP16", []int{0, 0, none, 0, none}},
		{"NetworkDefinitionCreationFlag", "kSTRONGLY_TYPED", []int{none, 1, 0, 1, 0}},
		{"DataType", "kINT32", []int{3, 3, 3, 3, 3}},
		{"Severity", "kVERBOSE", []int{4, 4, 4, 4, 4}},
		{"ErrorCode", "kINTERNAL_ERROR", []int{2, 2, 2, 2, 2}},
		{"ParserErrorCode", "kINTERNAL_ERROR", []int{1, 1, 1, 1, 1}},
	} {
		for i, release := range columns {
			got, ok := table(t, release).Enum(c.enum, c.name)
			if !ok {
				got = none
			}
			assert.Equal(t, c.values[i], got, "%s::%s in %s", c.enum, c.name, release)
		}
	}
}

func TestEnumNamePrefersTheCurrentAlias(t *testing.T) {
	tab := table(t, "10.16.1")
	old, ok := tab.Enum("BuilderFlag", "kWEIGHTLESS")
	require.True(t, ok)
	name, _ := tab.EnumName("BuilderFlag", old)
	assert.Equal(t, "kSTRIP_PLAN", name)

	name, _ = tab.EnumName("BuilderFlag", 0)
	assert.Equal(t, "kFP16", name, "a deprecated name is better than none")
}

func TestSignatures(t *testing.T) {
	for _, c := range []struct{ release, class, name, want string }{
		{"8.6.1", "VExecutionContext", "setInputShape", "str &dims -> bool"},
		{"8.6.1", "VOptimizationProfile", "setDimensions", "str i32 dims -> bool"},
		{"10.16.1", "VOptimizationProfile", "setDimensions", "str i32 &dims -> bool"},
		{"10.16.1", "VCudaEngine", "getTensorShape", "str -> dims"},
		{"10.16.1", "VExecutionContext", "enqueueV3", "ptr -> bool"},
		{"10.16.1", "VNetworkDefinition", "addConstant", "&dims weights -> ptr"},
		{"10.16.1", "VTensor", "setDynamicRange", "f32 f32 -> bool"},
		{"10.16.1", "VHostMemory", "size", " -> u64"},
		{"10.16.1", "VBuilderConfig", "setMaxAuxStreams", "i32 -> void"},
		{"1.5.0", "VBuilderConfig", "setMaxAuxStreams", "i32 -> bool"},
		{"11.1.0", "ILogger", "log", "i32 str -> void"},
		{"11.1.0", "ILogger", "getInterfaceInfo", " -> info"},
		{"8.6.1", "IPluginV2DynamicExt", "getSerializationSize", " -> u64"},
	} {
		tab := table(t, c.release)
		i := slotOf(tab, c.class, c.name)
		require.GreaterOrEqual(t, i, 0, c)
		m := tab.Vtable(c.class)[i]
		assert.Equal(t, c.want, strings.Join(m.Params, " ")+" -> "+m.Result, c)
	}
}

func TestEveryReleaseIsWellFormed(t *testing.T) {
	kind := regexp.MustCompile(`^(void|bool|i8|[iuf]32|[iuf]64|str|ptr|&?dims|weights|info|struct:\w+)$`)
	for _, v := range abi.Releases() {
		tab := table(t, v.String())
		assert.Empty(t, tab.Note(), v)
		assert.Equal(t, map[bool]int{true: 32, false: 64}[v.Line == abi.Line8], tab.DimsBits(), v)
		for class := range strings.FieldsSeq(`VRuntime VCudaEngine VExecutionContext VBuilder VBuilderConfig VRefitter
			VNetworkDefinition VTensor VLayer VElementWiseLayer VReduceLayer VConstantLayer VHostMemory
			VOptimizationProfile IParser IParserError IPluginRegistry ILogger IErrorRecorder`) {
			methods := tab.Vtable(class)
			require.NotEmpty(t, methods, "%s in %s", class, v)
			for i, m := range methods {
				require.Equal(t, i, m.Slot)
				for _, k := range append(m.Params, m.Result) {
					require.True(t, kind.MatchString(k), "%s in %s::%s", k, class, m.Name)
				}
			}
		}
	}
}

func TestVtableIsACopy(t *testing.T) {
	tab := table(t, "10.16.1")
	tab.Vtable("ILogger")[0].Params[0] = "changed"
	assert.Equal(t, "i32", tab.Vtable("ILogger")[0].Params[0])
}

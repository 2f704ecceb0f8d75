package session

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/trt"
)

func optionsOf(t *testing.T, pairs ...string) *Options {
	t.Helper()
	o := &Options{}
	for i := 0; i < len(pairs); i += 2 {
		require.NoError(t, o.Set(pairs[i], pairs[i+1]))
	}
	return o
}

func oneRange(r trt.Range) Options { return Options{Profiles: []trt.Profile{{"x": r}}} }

// typedTwins has, for each key, a value and the fields that mean the same.
var typedTwins = map[string]struct {
	value string
	want  Options
}{
	"device_id":                             {"1", Options{Device: 1}},
	"user_compute_stream":                   {"0", Options{}}, // tests/gpu gives it a real one
	"has_user_compute_stream":               {"1", Options{wantStream: true}},
	"trt_fp16_enable":                       {"1", Options{Build: BuildOptions{FP16: true}}},
	"trt_bf16_enable":                       {"1", Options{Build: BuildOptions{BF16: true}}},
	"trt_int8_enable":                       {"1", Options{Build: BuildOptions{INT8: true}}},
	"trt_int8_calibration_table_name":       {"t.json", Options{Build: BuildOptions{CalibrationFile: "t.json"}}},
	"trt_int8_use_native_calibration_table": {"1", Options{Build: BuildOptions{NativeCalibration: true}}},
	"trt_layer_norm_fp32_fallback":          {"1", Options{Build: BuildOptions{LayerNormFP32: true}}},
	"tf32":                                  {"0", Options{Build: BuildOptions{NoTF32: true}}},
	"rewrite_precision":                     {"1", Options{Build: BuildOptions{RewritePrecision: true}}},
	"allow_overflow":                        {"1", Options{Build: BuildOptions{AllowOverflow: true}}},
	"allow_float64_as_float32":              {"1", Options{Build: BuildOptions{AllowFloat64AsFloat32: true}}},
	"trt_profile_min_shapes":                {"x:1x3", oneRange(trt.Range{Min: []int64{1, 3}})},
	"trt_profile_opt_shapes":                {"x:1x3", oneRange(trt.Range{Opt: []int64{1, 3}})},
	"trt_profile_max_shapes":                {"x:1x3", oneRange(trt.Range{Max: []int64{1, 3}})},
	"trt_max_workspace_size":                {"4294967296", Options{Build: BuildOptions{Workspace: 4 << 30}}},
	"trt_builder_optimization_level":        {"0", Options{Build: BuildOptions{OptimizationLevel: new(0)}}},
	"trt_build_heuristics_enable":           {"1", Options{Build: BuildOptions{Heuristics: true}}},
	"trt_sparsity_enable":                   {"1", Options{Build: BuildOptions{Sparsity: true}}},
	"trt_auxiliary_streams":                 {"0", Options{Build: BuildOptions{AuxStreams: new(0)}}},
	"trt_tactic_sources":                    {"+cublaslt,-CUDNN", Options{Build: BuildOptions{TacticSources: "+cublaslt,-CUDNN"}}},
	"trt_extra_plugin_lib_paths":            {"a.so;b,c.so", Options{Plugins: []string{"a.so", "b,c.so"}}},
	"trt_engine_hw_compatible":              {"1", Options{Build: BuildOptions{HardwareCompatible: true}}},
	"version_compatible":                    {"1", Options{Build: BuildOptions{VersionCompatible: true}}},
	"trt_force_sequential_engine_build":     {"0", Options{Build: BuildOptions{Sequential: Off}}},
	"trt_detailed_build_log":                {"1", Options{Build: BuildOptions{DetailedLog: true}}},
	"detailed_layers":                       {"1", Options{Build: BuildOptions{DetailedLayers: true}}},
	"trt_dla_enable":                        {"1", Options{Build: BuildOptions{DLA: DLAOptions{Enable: true}}}},
	"trt_dla_core":                          {"1", Options{Build: BuildOptions{DLA: DLAOptions{Core: 1}}}},
	"trt_dla_mem_pool_limit":                {"4096", Options{Build: BuildOptions{DLA: DLAOptions{MemoryLimit: 4096}}}},
	"trt_dla_gpu_fallback_enable":           {"0", Options{Build: BuildOptions{DLA: DLAOptions{NoGPUFallback: true}}}},
	"trt_dla_adjust_for_dla":                {"1", Options{Build: BuildOptions{DLA: DLAOptions{Adjust: true}}}},
	"trt_engine_cache_enable":               {"1", Options{EngineCache: EngineCacheOptions{Mode: On}}},
	"trt_engine_cache_path":                 {`C:\模型`, Options{EngineCache: EngineCacheOptions{Dir: `C:\模型`}}},
	"trt_engine_cache_prefix":               {"p", Options{EngineCache: EngineCacheOptions{Prefix: "p"}}},
	"trt_engine_decryption_enable":          {"1", Options{EngineCache: EngineCacheOptions{Encrypt: true}}},
	"trt_engine_decryption_lib_path":        {"x.so", Options{EngineCache: EngineCacheOptions{CipherLibrary: "x.so"}}},
	"never_build":                           {"1", Options{NeverBuild: true}},
	"build_in_background":                   {"1", Options{BuildInBackground: true}},
	"build_in_child":                        {"1", Options{BuildInChild: true}},
	"trt_timing_cache_enable":               {"0", Options{TimingCache: TimingCacheOptions{Mode: Off}}},
	"trt_timing_cache_path":                 {"d", Options{TimingCache: TimingCacheOptions{Dir: "d"}}},
	"trt_force_timing_cache":                {"1", Options{TimingCache: TimingCacheOptions{IgnoreMismatch: true}}},
	"trt_weight_stripped_engine_enable":     {"1", Options{Build: BuildOptions{StripWeights: true}}},
	"trt_onnx_model_folder_path":            {"d", Options{ContextModel: ContextModelOptions{OriginalDir: "d"}}},
	"trt_onnx_bytestream":                   {"\x08\x00 ", Options{ContextModel: ContextModelOptions{Original: []byte("\x08\x00 ")}}},
	"trt_onnx_bytestream_size":              {"3", Options{originalSize: 3}},
	"trt_external_data_bytestream":          {"\x00", Options{ContextModel: ContextModelOptions{ExternalData: []byte{0}}}},
	"trt_external_data_bytestream_size":     {"3", Options{externalSize: 3}},
	"trt_dump_ep_context_model":             {"1", Options{ContextModel: ContextModelOptions{Dump: true}}},
	"trt_ep_context_file_path":              {"d", Options{ContextModel: ContextModelOptions{Path: "d"}}},
	"trt_ep_context_embed_mode":             {"1", Options{ContextModel: ContextModelOptions{Embed: true}}},
	"fallback_gpu":                          {"1", Options{FallbackGPU: true}},
	"fallback_threads":                      {"3", Options{FallbackThreads: 3}},
	"fallback":                              {"1", Options{Fallback: true}},
	"trt_min_subgraph_size":                 {"3", Options{Partition: PartitionOptions{MinNodes: 3}}},
	"trt_max_partition_iterations":          {"3", Options{Partition: PartitionOptions{MaxIterations: 3}}},
	"trt_op_types_to_exclude":               {"Relu,Add", Options{Partition: PartitionOptions{ExcludeOps: []string{"Relu", "Add"}}}},
	"trt_context_memory_sharing_enable":     {"1", Options{Partition: PartitionOptions{ShareMemory: true}}},
	"trt_dump_subgraphs":                    {"1", Options{Partition: PartitionOptions{Dump: true}}},
	"dump_dir":                              {"d", Options{Partition: PartitionOptions{DumpDir: "d"}}},
	"trt_cuda_graph_enable":                 {"1", Options{Graphs: trt.GraphsRequired}},
	"profile_axes":                          {"batch:1..8..32", Options{Axes: map[string]Axis{"batch": {1, 8, 32}}}},
	"graph_memory":                          {"4096", Options{GraphMemory: 4096}},
	"max_graphs":                            {"2", Options{MaxGraphs: 2}},
	"concurrency":                           {"2", Options{Concurrency: 2}},
	"sleep":                                 {"1", Options{Sleep: true}},
	"allow_host_code":                       {"1", Options{AllowHostCode: true}},

	"trt_dla_enable_uint8_asymmetric_quantization": {"1", Options{Build: BuildOptions{DLA: DLAOptions{Uint8Asymmetric: true}}}},
}

func TestEachKeyAndVariableEqualsItsField(t *testing.T) {
	BuildMain()
	require.LessOrEqual(t, len(Keys()), 64*len(Options{}.given))
	require.Len(t, Keys(), len(typedTwins))
	for _, key := range Keys() {
		t.Run(key.Name, func(t *testing.T) {
			twin := typedTwins[key.Name]
			o := optionsOf(t, key.Name, twin.value)
			o.given = Options{}.given
			assert.Equal(t, twin.want, *o)
			if s := o.table()[o.table().index(key.Name)]; !s.opaque {
				assert.Equal(t, key.Name+"="+twin.value, fmt.Sprint(o))
			}
			for _, name := range key.Variables {
				t.Setenv(name, twin.value)
				var o Options
				used, err := o.readVariables(nil)
				require.NoError(t, err)
				assert.Equal(t, []string{name}, used)
				assert.Equal(t, twin.want, o)
				t.Setenv(name, "")
			}
		})
	}
}

func TestEveryOptionSaysWhetherItIsInTheCacheKey(t *testing.T) {
	always := 0
	for _, row := range new(Options).table() {
		assert.Contains(t, []effect{notInKey, inKey, inKeyIfSet, inKeyByContent}, row.effect&^(atLoad|atRefit), row.key)
		if row.effect&inKey != 0 {
			always++
		}
	}
	assert.Equal(t, 20, always, "a further option in every key makes all caches miss: use inKeyIfSet")
	assert.Equal(t, "1", optionsOf(t, "trt_sparsity_enable", "1").keyOptions()["trt_sparsity_enable"])
	assert.NotContains(t, optionsOf(t, "sleep", "1").keyOptions(), "sleep")
}

func TestDocsListEveryKeyAndVariable(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "docs", "onnx-runtime.md"))
	require.NoError(t, err)
	for _, row := range new(Options).table() {
		for _, name := range append([]string{row.key}, row.variables...) {
			assert.True(t, bytes.Contains(page, []byte("`"+name+"`")), name)
		}
	}
}

func TestExplicitBeatsVariableBeatsDefault(t *testing.T) {
	t.Setenv("ORT_TENSORRT_FP16_ENABLE", "True\r")
	t.Setenv("ORT_TENSORRT_INT8_ENABLE", "1")
	t.Setenv("ORT_TENSORRT_INT8_CALIBRATION_TABLE_NAME", "table")
	t.Setenv("ORT_TENSORRT_MAX_WORKSPACE_SIZE", `"2 GiB"`)
	t.Setenv("ORT_TENSORRT_CACHE_PATH", "new")
	t.Setenv("ORT_TENSORRT_ENGINE_CACHE_PATH", "old")

	r, err := (*Options)(nil).resolve()
	require.NoError(t, err)
	assert.Equal(t, BuildOptions{FP16: true, INT8: true, CalibrationFile: "table", Workspace: 2 << 30}, r.Build)
	assert.Equal(t, EngineCacheOptions{Mode: On, Dir: "new"}, r.EngineCache)
	assert.Equal(t, Auto, r.TimingCache.Mode)
	assert.Equal(t, 4, r.Concurrency)

	o := optionsOf(t, "trt_int8_enable", "False")
	o.Build.Workspace = 1
	r, err = o.resolve()
	require.NoError(t, err)
	assert.Equal(t, BuildOptions{FP16: true, Workspace: 1}, r.Build)
	assert.False(t, o.Build.FP16, "resolve changed its receiver")

	t.Setenv("ORT_TENSORRT_SPARSITY_ENABLE", "maybe")
	again, err := r.resolve()
	require.NoError(t, err)
	assert.Equal(t, r, again)
	_, err = o.resolve()
	assert.ErrorContains(t, err, `variable ORT_TENSORRT_SPARSITY_ENABLE="maybe"`)
}

func TestSetRefuses(t *testing.T) {
	for _, c := range [][3]string{
		{"trt_fp16_enabel", "1", "did you mean trt_fp16_enable?"},
		{"fp16", "1", "did you mean trt_fp16_enable?"},
		{"with_bf16", "1", "did you mean trt_bf16_enable?"},
		{"compute_stream", "1", "did you mean user_compute_stream?"},
		{"ORT_TENSORRT_GLOBAL_CACHE_PATH", "d", "did you mean trt_timing_cache_path?"},
		{"workspace", "1", "did you mean trt_max_workspace_size?"},
		{"banana", "1", "lists the keys"},
		{"", "", "lists the keys"},
		{"trt_fp16_enable", "", "want 0 or 1"},
		{"trt_ep_context_embed_mode", "2", "want 0 or 1"},
		{"trt_cuda_graph_enable", "2", "want 0, 1 or auto"},
		{"trt_builder_optimization_level", "6", "from 0 to 5"},
		{"trt_auxiliary_streams", "-2", "0 or more"},
		{"device_id", "4294967296", "from 0 to 2147483647"},
		{"concurrency", "0", "from 1 to"},
		{"trt_max_workspace_size", "1GB", "KiB, MiB or GiB"},
		{"trt_max_workspace_size", "9999999999999GiB", "KiB, MiB or GiB"},
		{"trt_tactic_sources", "CUDNN", "not + or -"},
		{"trt_tactic_sources", "+CUDNN,-cudnn", "both added and removed"},
		{"trt_engine_cache_prefix", "a/b", "trt_engine_cache_prefix"},
		{"trt_profile_min_shapes", "x=1", "no colon"},
		{"trt_onnx_bytestream", "140737488355328", "not their address"},
		{"user_compute_stream", "140737488355328", "WrapStream"},
	} {
		var o Options
		assert.ErrorContains(t, o.Set(c[0], c[1]), c[2], c[0])
		assert.Equal(t, Options{}, o, c[0])
	}
}

func TestResolveRefuses(t *testing.T) {
	const low, opt, high = "trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes"
	for want, o := range map[string]*Options{
		`trt_builder_optimization_level="9"`: {Build: BuildOptions{OptimizationLevel: new(9)}},
		`concurrency="-1"`:                   {Concurrency: -1},
		"session.Switch(7)":                  {EngineCache: EngineCacheOptions{Mode: 7}},
		"must be finite":                     {Build: BuildOptions{INT8: true, Calibration: CalibrationTable{"x": float32(math.NaN())}}},
		"Build.Calibration does nothing":     {Build: BuildOptions{Calibration: CalibrationTable{"x": 1}}},
		"needs user_compute_stream":          optionsOf(t, "has_user_compute_stream", "1"),
		"means optimization level 2":         optionsOf(t, "trt_build_heuristics_enable", "1", "trt_builder_optimization_level", "3"),
		"without trt_int8_enable=1":          optionsOf(t, "trt_int8_calibration_table_name", "t"),
		"without trt_dla_enable=1":           optionsOf(t, "trt_dla_core", "1"),
		"a DLA has no FP32":                  optionsOf(t, "trt_dla_enable", "1"),
		"without trt_timing_cache_enable=1":  optionsOf(t, "trt_force_timing_cache", "1", "trt_timing_cache_enable", "0"),
		"without trt_engine_decryption":      optionsOf(t, "trt_engine_decryption_lib_path", "x.so"),
		"needs trt_engine_decryption_lib":    optionsOf(t, "trt_engine_decryption_enable", "1"),
		"trt_engine_cache_enable=0 turns":    optionsOf(t, "trt_engine_decryption_enable", "1", "trt_engine_cache_enable", "0"),
		"is not the length":                  optionsOf(t, "trt_onnx_bytestream", "abc", "trt_onnx_bytestream_size", "4"),
		opt + ` lacks "x" in profile 0`:      optionsOf(t, low, "x:1", high, "x:2"),
		high + ` lacks "x" in profile 1`:     optionsOf(t, low, "x:1,x:4", opt, "x:1,x:4", high, "x:2"),
		"which differ in length":             optionsOf(t, low, "x:1", opt, "x:1x2", high, "x:2"),
		"dimension 1 must have min <= opt":   optionsOf(t, low, "x:1x1", opt, "x:1x9", high, "x:2x8"),
		"store the plan unencrypted": optionsOf(t, "trt_engine_decryption_enable", "1", "trt_engine_decryption_lib_path", "x.so",
			"trt_dump_ep_context_model", "1", "trt_ep_context_embed_mode", "1"),
	} {
		_, err := o.resolve()
		assert.ErrorContains(t, err, want)
	}
	t.Setenv("ORT_TENSORRT_DLA_ENABLE", "1")
	_, err := (&Options{}).resolve()
	assert.ErrorContains(t, err, "the environment sets ORT_TENSORRT_DLA_ENABLE")
}

func TestShapeKeysFillProfilesInAnyOrder(t *testing.T) {
	lists := [][2]string{
		{"trt_profile_min_shapes", "a:0:1x1,b:-1,a:0:8x65,b:5"},
		{"trt_profile_opt_shapes", "b:2,b:6,a:0:2x8,a:0:8x70"},
		{"trt_profile_max_shapes", "a:0:4x64,b:3,a:0:8x99,b:7"},
	}
	want := []trt.Profile{
		{"a:0": {Min: []int64{1, 1}, Opt: []int64{2, 8}, Max: []int64{4, 64}}, "b": {Min: []int64{-1}, Opt: []int64{2}, Max: []int64{3}}},
		{"a:0": {Min: []int64{8, 65}, Opt: []int64{8, 70}, Max: []int64{8, 99}}, "b": {Min: []int64{5}, Opt: []int64{6}, Max: []int64{7}}},
	}
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		o := optionsOf(t, "trt_profile_max_shapes", "stale:1,stale:1,stale:1")
		for _, i := range order {
			require.NoError(t, o.Set(lists[i][0], lists[i][1]))
		}
		copied := *o
		require.NoError(t, copied.Set("trt_profile_min_shapes", "b:0"))
		r, err := o.resolve()
		require.NoError(t, err)
		assert.Equal(t, want, r.Profiles)
	}
}

func TestStringDescribesWhatHasNoText(t *testing.T) {
	assert.Equal(t, "defaults", fmt.Sprint(Options{}))
	o := Options{Build: BuildOptions{Calibration: CalibrationTable{"x": 1}}}
	o.EngineCache.Dir, o.ContextModel.Original = "my cache", make([]byte, 9)
	assert.Equal(t, `trt_engine_cache_path="my cache" trt_onnx_bytestream="<9 bytes>" Build.Calibration=<1 ranges>`, fmt.Sprint(o))
}

func TestCalibrationTableFiles(t *testing.T) {
	table := CalibrationTable{"onnx::Conv_3": 127, "a b": 254}
	for name, c := range map[string][2]TableFormat{
		"t.txt": {TableNative, TableNative}, "t.JSON": {"", TableJSON}, "t.cache": {"", TableCache}, "t": {"", TableFlatBuffers},
	} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, table.Save(path, c[0]))
		got, format, err := ReadCalibrationTable(path)
		require.NoError(t, err)
		assert.Equal(t, table, got)
		assert.Equal(t, c[1], format)
	}
	assert.ErrorContains(t, table.Save(filepath.Join(t.TempDir(), "t"), "yaml"), "yaml")
}

func FuzzSet(f *testing.F) {
	for key, twin := range typedTwins {
		f.Add(key, twin.value)
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		var o Options
		if o.Set(key, value) != nil {
			require.Equal(t, Options{}, o)
		} else if r, err := o.resolve(); err == nil {
			require.NotContains(t, r.String(), "\n")
		}
	})
}

package session

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/trt"
)

// option is one row of the option table. Set, String, Keys, the variables and the cache key all follow from that.
type option struct {
	key    string
	effect effect
	help   string
	setting
	// variables are tried in order. A leading * stands for ORT_TENSORRT.
	variables []string
	// needs is the key of a boolean that must be on for this option to do anything.
	needs string
}

type optionTable []option

func (t optionTable) index(key string) int {
	return slices.IndexFunc(t, func(row option) bool { return row.key == key })
}

// text returns an option's value, or "" if that is the default.
func (t optionTable) text(key string) string { return t[t.index(key)].get() }

// effect says what an option does to engines. Every option has exactly one of the first four.
type effect uint8

const (
	// notInKey leaves engines as they are.
	notInKey effect = 1 << iota
	// inKey puts the value in every engine's cache key, even at its default. Giving this to a new option would make all caches miss.
	inKey
	// inKeyIfSet puts any other value than the default in the key. It is for a new option that shapes engines.
	inKeyIfSet
	// inKeyByContent shapes engines, and reaches the key through what it leads to: a table's content, a partition, the profiles.
	inKeyByContent

	// atLoad also acts on an engine that is built already.
	atLoad
	// atRefit decides the weights that a stripped engine gets.
	atRefit

	shapesEngine = inKey | inKeyIfSet | inKeyByContent
)

func newOption(key string, effect effect, field setting, help string) option {
	return option{key: key, effect: effect, setting: field, help: help}
}

func (row option) env(variables ...string) option {
	row.variables = variables
	return row
}

func (row option) onlyWith(key string) option {
	row.needs = key
	return row
}

// table returns the option table, with each row bound to its field of o.
func (o *Options) table() optionTable {
	return optionTable{
		newOption("device_id", notInKey, number[cuda.Device](&o.Device, 0, math.MaxInt32), "number of the GPU"),
		newOption("user_compute_stream", notInKey, streamSetting(&o.Stream), "Handle of an open cuda.Stream to run on (Go programs only)"),
		newOption("has_user_compute_stream", notInKey, boolean(&o.wantStream), "1 insists on user_compute_stream"),

		newOption("trt_fp16_enable", inKey|atRefit, boolean(&o.Build.FP16), "compute in FP16").env("*_FP16_ENABLE"),
		newOption("trt_bf16_enable", inKey|atRefit, boolean(&o.Build.BF16), "compute in BF16").env("*_BF16_ENABLE"),
		newOption("trt_int8_enable", inKey|atRefit, boolean(&o.Build.INT8), "compute in INT8; needs a calibration table or Q/DQ nodes").env("*_INT8_ENABLE"),
		newOption("trt_int8_calibration_table_name", inKeyByContent|atRefit, text(&o.Build.CalibrationFile), "calibration table file; a relative name is in trt_engine_cache_path, or else beside the model").env("*_INT8_CALIBRATION_TABLE_NAME").onlyWith("trt_int8_enable"),
		newOption("trt_int8_use_native_calibration_table", notInKey, boolean(&o.Build.NativeCalibration), "the table is in TensorRT's format, not ONNX Runtime's").env("*_INT8_USE_NATIVE_CALIBRATION_TABLE").onlyWith("trt_int8_enable"),
		newOption("trt_layer_norm_fp32_fallback", inKey|atRefit, boolean(&o.Build.LayerNormFP32), "keep layer norm in FP32 under FP16 or BF16").env("*_LAYER_NORM_FP32_FALLBACK"),
		newOption("tf32", inKey, negated(&o.Build.NoTF32), "round FP32 products to TF32 (default 1)"),
		newOption("rewrite_precision", inKeyByContent|atRefit, boolean(&o.Build.RewritePrecision), "get FP16, BF16 and INT8 by rewriting the graph on lines 8 and 10 too"),
		newOption("allow_float64_as_float32", notInKey, boolean(&o.Build.AllowFloat64AsFloat32), "let TensorRT compute float64 in float32"),
		newOption("allow_overflow", notInKey, boolean(&o.Build.AllowOverflow), "do not watch the range of floats in the graph"),

		newOption("trt_profile_min_shapes", inKeyByContent, shapes(&o.Profiles, minOf), "smallest shapes, as ids:1x1,mask:1x1; a name's next mention is the next profile").env("*_PROFILE_MIN_SHAPES"),
		newOption("trt_profile_opt_shapes", inKeyByContent, shapes(&o.Profiles, optOf), "shapes to tune for").env("*_PROFILE_OPT_SHAPES"),
		newOption("trt_profile_max_shapes", inKeyByContent, shapes(&o.Profiles, maxOf), "largest shapes").env("*_PROFILE_MAX_SHAPES"),
		newOption("profile_axes", inKeyByContent, axisRanges(&o.Axes), "ranges of dynamic axes by name, as batch:1..32,past:0..512..2048 (MIN..MAX or MIN..OPT..MAX)"),

		newOption("trt_max_workspace_size", inKey, byteCount(&o.Build.Workspace), "most scratch memory for a layer, in bytes or as 512MiB (default: the whole GPU)").env("*_MAX_WORKSPACE_SIZE"),
		newOption("trt_builder_optimization_level", inKey, optional(&o.Build.OptimizationLevel, 5, "auto"), "0 (builds fastest) to 5 (runs fastest) (default 3)").env("*_BUILDER_OPTIMIZATION_LEVEL"),
		newOption("trt_build_heuristics_enable", notInKey, boolean(&o.Build.Heuristics), "lower the optimization level to 2").env("*_BUILD_HEURISTICS_ENABLE"),
		newOption("trt_sparsity_enable", inKey, boolean(&o.Build.Sparsity), "use sparse kernels for 2:4 sparse weights").env("*_SPARSITY_ENABLE"),
		newOption("trt_auxiliary_streams", inKey, optional(&o.Build.AuxStreams, math.MaxInt32, "-1"), "most extra streams for an engine (default -1: TensorRT decides)").env("*_AUXILIARY_STREAMS"),
		newOption("trt_tactic_sources", inKey, checked(text(&o.Build.TacticSources), checkTactics), "kernel sources to add and remove, as +CUBLAS,-JIT_CONVOLUTIONS").env("*_TACTIC_SOURCES"),
		newOption("trt_extra_plugin_lib_paths", notInKey, list(&o.Plugins, ";"), "plugin libraries, separated by ;").env("*_EXTRA_PLUGIN_LIB_PATHS"),
		newOption("trt_engine_hw_compatible", inKey, boolean(&o.Build.HardwareCompatible), "build for every GPU from Ampere on"),
		newOption("version_compatible", inKey, boolean(&o.Build.VersionCompatible), "build a plan that later releases of TensorRT run"),
		newOption("trt_force_sequential_engine_build", notInKey, threeWay(&o.Build.Sequential, On, Off), "one build at a time in the process (default 1)").env("*_FORCE_SEQUENTIAL_ENGINE_BUILD"),
		newOption("trt_detailed_build_log", notInKey, boolean(&o.Build.DetailedLog), "log TensorRT's verbose lines and the build's duration").env("*_DETAILED_BUILD_LOG_ENABLE"),
		newOption("detailed_layers", inKey, boolean(&o.Build.DetailedLayers), "keep each layer's types and tactic in the plan"),

		newOption("trt_dla_enable", inKey|atLoad, boolean(&o.Build.DLA.Enable), "use a deep learning accelerator; needs FP16 or INT8").env("*_DLA_ENABLE"),
		newOption("trt_dla_core", inKey|atLoad, number(&o.Build.DLA.Core, 0, math.MaxInt32), "number of the DLA core").env("*_DLA_CORE").onlyWith("trt_dla_enable"),
		newOption("trt_dla_mem_pool_limit", inKey, byteCount(&o.Build.DLA.MemoryLimit), "size of the DLA's local DRAM pool, in bytes").onlyWith("trt_dla_enable"),
		newOption("trt_dla_gpu_fallback_enable", inKey, negated(&o.Build.DLA.NoGPUFallback), "run on the GPU what the DLA cannot (default 1)"),
		newOption("trt_dla_enable_uint8_asymmetric_quantization", inKey, boolean(&o.Build.DLA.Uint8Asymmetric), "parse UINT8 and asymmetric quantization for the DLA").onlyWith("trt_dla_enable"),
		newOption("trt_dla_adjust_for_dla", inKey, boolean(&o.Build.DLA.Adjust), "let the parser alter layers to suit the DLA").onlyWith("trt_dla_enable"),

		newOption("trt_engine_cache_enable", notInKey, threeWay(&o.EngineCache.Mode, On, Off), "keep built engines (default: where possible)").env("*_ENGINE_CACHE_ENABLE"),
		newOption("trt_engine_cache_path", notInKey, text(&o.EngineCache.Dir), "folder of the engine cache (default: in the user's cache folder)").env("*_CACHE_PATH", "*_ENGINE_CACHE_PATH"),
		newOption("trt_engine_cache_prefix", notInKey, checked(text(&o.EngineCache.Prefix), cache.CheckPrefix), "start of the names of cached engines").env("*_CACHE_PREFIX"),
		newOption("trt_engine_decryption_enable", notInKey, boolean(&o.EngineCache.Encrypt), "keep cached engines encrypted").env("*_ENGINE_DECRYPTION_ENABLE"),
		newOption("trt_engine_decryption_lib_path", notInKey, text(&o.EngineCache.CipherLibrary), "C library with the decrypt and encrypt functions").env("*_ENGINE_DECRYPTION_LIB_PATH").onlyWith("trt_engine_decryption_enable"),
		newOption("never_build", notInKey, boolean(&o.NeverBuild), "fail rather than build an engine that is not in the cache"),
		newOption("build_in_child", notInKey, childSetting(&o.BuildInChild), "parse and build in a child process, where a crash is an error (the command's and the server's default)"),
		newOption("build_in_background", notInKey, boolean(&o.BuildInBackground), "answer on the fallback while the engines are built"),
		newOption("trt_timing_cache_enable", notInKey, threeWay(&o.TimingCache.Mode, On, Off), "keep kernel timings; on RTX, compiled kernels (default: where possible)").env("*_TIMING_CACHE_ENABLE"),
		newOption("trt_timing_cache_path", notInKey, text(&o.TimingCache.Dir), "folder of the timing cache (default: that of the engine cache)").env("*_GLOBAL_CACHE_PATH"),
		newOption("trt_force_timing_cache", notInKey, boolean(&o.TimingCache.IgnoreMismatch), "accept timings from another model of GPU").env("*_FORCE_TIMING_CACHE_ENABLE").onlyWith("trt_timing_cache_enable"),

		newOption("trt_weight_stripped_engine_enable", inKey|atLoad, boolean(&o.Build.StripWeights), "leave the weights out of the plan, and refit on loading").env("*_WEIGHT_STRIPPED_ENGINE_ENABLE"),
		newOption("trt_onnx_model_folder_path", notInKey, text(&o.ContextModel.OriginalDir), "folder of the original model, for that refit").env("*_ONNX_MODEL_FOLDER_PATH"),
		newOption("trt_onnx_bytestream", notInKey, content(&o.ContextModel.Original), "content of the original model (Go programs only)"),
		newOption("trt_onnx_bytestream_size", notInKey, byteCount(&o.originalSize), "its length, as a check"),
		newOption("trt_external_data_bytestream", notInKey, content(&o.ContextModel.ExternalData), "content of its external weights file (Go programs only)"),
		newOption("trt_external_data_bytestream_size", notInKey, byteCount(&o.externalSize), "its length, as a check"),
		newOption("trt_dump_ep_context_model", notInKey, boolean(&o.ContextModel.Dump), "write an EPContext model of the built engines").env("ORT_DUMP_EP_CONTEXT_MODEL"),
		newOption("trt_ep_context_file_path", notInKey, text(&o.ContextModel.Path), "file or folder for that model (default: <stem>_ctx.onnx)"),
		newOption("trt_ep_context_embed_mode", notInKey, boolean(&o.ContextModel.Embed), "0: that model points to its plans; 1: it holds them").env("ORT_EP_CONTEXT_EMBED_MODE").onlyWith("trt_dump_ep_context_model"),

		newOption("fallback", notInKey, boolean(&o.Fallback), "run on ONNX Runtime, on the CPU, what TensorRT cannot"),
		newOption("fallback_gpu", notInKey, boolean(&o.FallbackGPU), "run that on the GPU, with ONNX Runtime's CUDA provider; implies fallback"),
		newOption("fallback_threads", notInKey, number(&o.FallbackThreads, 1, maxConcurrency), "threads for the fallback's work on the CPU (default: GOMAXPROCS, which follows a container's limit)").onlyWith("fallback"),
		newOption("trt_min_subgraph_size", inKeyByContent, number(&o.Partition.MinNodes, 1, math.MaxInt32), "partitions with fewer nodes go to the fallback (default 1; with fallback_gpu, those not worth their cuts)").env("*_MIN_SUBGRAPH_SIZE"),
		newOption("trt_max_partition_iterations", inKeyByContent, number(&o.Partition.MaxIterations, 1, math.MaxInt32), "greatest depth of the search for partitions (default 1000)").env("*_MAX_PARTITION_ITERATIONS"),
		newOption("trt_op_types_to_exclude", inKeyByContent, checked(list(&o.Partition.ExcludeOps, ","), checkOps), "op types to keep from TensorRT, separated by commas").env("*_OP_TYPES_TO_EXCLUDE"),
		newOption("trt_context_memory_sharing_enable", notInKey, boolean(&o.Partition.ShareMemory), "the engines of a run share one scratch buffer").env("*_CONTEXT_MEMORY_SHARING_ENABLE"),
		newOption("trt_dump_subgraphs", notInKey, boolean(&o.Partition.Dump), "write each partition, as the parser gets it, to an ONNX file").env("*_DUMP_SUBGRAPHS"),
		newOption("dump_dir", notInKey, text(&o.Partition.DumpDir), "folder for those files (default: the working directory)").onlyWith("trt_dump_subgraphs"),

		newOption("trt_cuda_graph_enable", notInKey, threeWay(&o.Graphs, trt.GraphsRequired, trt.GraphsOff), "replay runs as CUDA graphs (default: where capture works)").env("*_CUDA_GRAPH_ENABLE"),
		newOption("graph_memory", notInKey, byteCount(&o.GraphMemory), "most memory for the graphs of recurring shapes, in bytes or as 512MiB (default: 1/16 of the GPU's, up to 1GiB)"),
		newOption("max_graphs", notInKey, number(&o.MaxGraphs, 1, math.MaxInt32), "most CUDA graphs for each engine and run in flight"),
		newOption("concurrency", notInKey, number(&o.Concurrency, 1, maxConcurrency), "most runs in flight at once (default 4)"),
		newOption("sleep", notInKey, boolean(&o.Sleep), "wait for the GPU without spinning"),
		newOption("allow_host_code", notInKey, boolean(&o.AllowHostCode), "accept plans that carry code for the CPU"),
	}
}

// maxConcurrency is far more execution contexts than a GPU can use.
const maxConcurrency = 4096

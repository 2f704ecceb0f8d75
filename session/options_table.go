package session

import (
	"math"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/trt"
)

// option is one row of the option table. Set, String, Keys, the variables and the cache key all follow from that.
type option struct {
	key    string
	effect effect
	help   string
	// field returns the option's place in o.
	field func(o *Options) setting
	// variables are tried in order. A leading * stands for ORT_TENSORRT.
	variables []string
	// needs is the key of a boolean that must be on for this option to do anything.
	needs string
}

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

func newOption(key string, effect effect, help string, field func(*Options) setting) option {
	return option{key: key, effect: effect, help: help, field: field}
}

func (row option) env(variables ...string) option {
	row.variables = variables
	return row
}

func (row option) onlyWith(key string) option {
	row.needs = key
	return row
}

var optionTable = []option{
	newOption("device_id", notInKey, "number of the GPU",
		func(o *Options) setting { return number[cuda.Device](&o.Device, 0, math.MaxInt32) }),
	newOption("user_compute_stream", notInKey, "Handle of an open cuda.Stream to run on (Go programs only)",
		func(o *Options) setting { return streamSetting(&o.Stream) }),
	newOption("has_user_compute_stream", notInKey, "1 insists on user_compute_stream",
		func(o *Options) setting { return boolean(&o.wantStream) }),

	newOption("trt_fp16_enable", inKey|atRefit, "compute in FP16",
		func(o *Options) setting { return boolean(&o.Build.FP16) }).env("*_FP16_ENABLE"),
	newOption("trt_bf16_enable", inKey|atRefit, "compute in BF16",
		func(o *Options) setting { return boolean(&o.Build.BF16) }).env("*_BF16_ENABLE"),
	newOption("trt_int8_enable", inKey|atRefit, "compute in INT8; needs a calibration table or Q/DQ nodes",
		func(o *Options) setting { return boolean(&o.Build.INT8) }).env("*_INT8_ENABLE"),
	newOption("trt_int8_calibration_table_name", inKeyByContent|atRefit, "calibration table file; a relative name is in trt_engine_cache_path, or else beside the model",
		func(o *Options) setting { return text(&o.Build.CalibrationFile) }).env("*_INT8_CALIBRATION_TABLE_NAME").onlyWith("trt_int8_enable"),
	newOption("trt_int8_use_native_calibration_table", notInKey, "the table is in TensorRT's format, not ONNX Runtime's",
		func(o *Options) setting { return boolean(&o.Build.NativeCalibration) }).env("*_INT8_USE_NATIVE_CALIBRATION_TABLE").onlyWith("trt_int8_enable"),
	newOption("trt_layer_norm_fp32_fallback", inKey|atRefit, "keep layer norm in FP32 under FP16 or BF16",
		func(o *Options) setting { return boolean(&o.Build.LayerNormFP32) }).env("*_LAYER_NORM_FP32_FALLBACK"),
	newOption("tf32", inKey, "round FP32 products to TF32 (default 1)",
		func(o *Options) setting { return negated(&o.Build.NoTF32) }),
	newOption("rewrite_precision", inKeyByContent|atRefit, "get FP16, BF16 and INT8 by rewriting the graph on lines 8 and 10 too",
		func(o *Options) setting { return boolean(&o.Build.RewritePrecision) }),
	newOption("allow_float64_as_float32", notInKey, "let TensorRT compute float64 in float32",
		func(o *Options) setting { return boolean(&o.Build.AllowFloat64AsFloat32) }),

	newOption("trt_profile_min_shapes", inKeyByContent, "smallest shapes, as ids:1x1,mask:1x1; a name's next mention is the next profile",
		func(o *Options) setting { return shapes(&o.Profiles, minOf) }).env("*_PROFILE_MIN_SHAPES"),
	newOption("trt_profile_opt_shapes", inKeyByContent, "shapes to tune for",
		func(o *Options) setting { return shapes(&o.Profiles, optOf) }).env("*_PROFILE_OPT_SHAPES"),
	newOption("trt_profile_max_shapes", inKeyByContent, "largest shapes",
		func(o *Options) setting { return shapes(&o.Profiles, maxOf) }).env("*_PROFILE_MAX_SHAPES"),
	newOption("profile_axes", inKeyByContent, "ranges of dynamic axes by name, as batch:1..32,past:0..512..2048 (MIN..MAX or MIN..OPT..MAX)",
		func(o *Options) setting { return axisRanges(&o.Axes) }),

	newOption("trt_max_workspace_size", inKey, "most scratch memory for a layer, in bytes or as 512MiB (default: the whole GPU)",
		func(o *Options) setting { return byteCount(&o.Build.Workspace) }).env("*_MAX_WORKSPACE_SIZE"),
	newOption("trt_builder_optimization_level", inKey, "0 (builds fastest) to 5 (runs fastest) (default 3)",
		func(o *Options) setting { return optional(&o.Build.OptimizationLevel, 5, "auto") }).env("*_BUILDER_OPTIMIZATION_LEVEL"),
	newOption("trt_build_heuristics_enable", notInKey, "lower the optimization level to 2",
		func(o *Options) setting { return boolean(&o.Build.Heuristics) }).env("*_BUILD_HEURISTICS_ENABLE"),
	newOption("trt_sparsity_enable", inKey, "use sparse kernels for 2:4 sparse weights",
		func(o *Options) setting { return boolean(&o.Build.Sparsity) }).env("*_SPARSITY_ENABLE"),
	newOption("trt_auxiliary_streams", inKey, "most extra streams for an engine (default -1: TensorRT decides)",
		func(o *Options) setting { return optional(&o.Build.AuxStreams, math.MaxInt32, "-1") }).env("*_AUXILIARY_STREAMS"),
	newOption("trt_tactic_sources", inKey, "kernel sources to add and remove, as +CUBLAS,-JIT_CONVOLUTIONS",
		func(o *Options) setting { return checked(text(&o.Build.TacticSources), checkTactics) }).env("*_TACTIC_SOURCES"),
	newOption("trt_extra_plugin_lib_paths", notInKey, "plugin libraries, separated by ;",
		func(o *Options) setting { return list(&o.Plugins, ";") }).env("*_EXTRA_PLUGIN_LIB_PATHS"),
	newOption("trt_engine_hw_compatible", inKey, "build for every GPU from Ampere on",
		func(o *Options) setting { return boolean(&o.Build.HardwareCompatible) }),
	newOption("version_compatible", inKey, "build a plan that later releases of TensorRT run",
		func(o *Options) setting { return boolean(&o.Build.VersionCompatible) }),
	newOption("trt_force_sequential_engine_build", notInKey, "one build at a time in the process (default 1)",
		func(o *Options) setting { return threeWay(&o.Build.Sequential, On, Off) }).env("*_FORCE_SEQUENTIAL_ENGINE_BUILD"),
	newOption("trt_detailed_build_log", notInKey, "log TensorRT's verbose lines and the build's duration",
		func(o *Options) setting { return boolean(&o.Build.DetailedLog) }).env("*_DETAILED_BUILD_LOG_ENABLE"),
	newOption("detailed_layers", inKey, "keep each layer's types and tactic in the plan",
		func(o *Options) setting { return boolean(&o.Build.DetailedLayers) }),

	newOption("trt_dla_enable", inKey|atLoad, "use a deep learning accelerator; needs FP16 or INT8",
		func(o *Options) setting { return boolean(&o.Build.DLA.Enable) }).env("*_DLA_ENABLE"),
	newOption("trt_dla_core", inKey|atLoad, "number of the DLA core",
		func(o *Options) setting { return number(&o.Build.DLA.Core, 0, math.MaxInt32) }).env("*_DLA_CORE").onlyWith("trt_dla_enable"),
	newOption("trt_dla_mem_pool_limit", inKey, "size of the DLA's local DRAM pool, in bytes",
		func(o *Options) setting { return byteCount(&o.Build.DLA.MemoryLimit) }).onlyWith("trt_dla_enable"),
	newOption("trt_dla_gpu_fallback_enable", inKey, "run on the GPU what the DLA cannot (default 1)",
		func(o *Options) setting { return negated(&o.Build.DLA.NoGPUFallback) }),
	newOption("trt_dla_enable_uint8_asymmetric_quantization", inKey, "parse UINT8 and asymmetric quantization for the DLA",
		func(o *Options) setting { return boolean(&o.Build.DLA.Uint8Asymmetric) }).onlyWith("trt_dla_enable"),
	newOption("trt_dla_adjust_for_dla", inKey, "let the parser alter layers to suit the DLA",
		func(o *Options) setting { return boolean(&o.Build.DLA.Adjust) }).onlyWith("trt_dla_enable"),

	newOption("trt_engine_cache_enable", notInKey, "keep built engines (default: where possible)",
		func(o *Options) setting { return threeWay(&o.EngineCache.Mode, On, Off) }).env("*_ENGINE_CACHE_ENABLE"),
	newOption("trt_engine_cache_path", notInKey, "folder of the engine cache (default: in the user's cache folder)",
		func(o *Options) setting { return text(&o.EngineCache.Dir) }).env("*_CACHE_PATH", "*_ENGINE_CACHE_PATH"),
	newOption("trt_engine_cache_prefix", notInKey, "start of the names of cached engines",
		func(o *Options) setting { return checked(text(&o.EngineCache.Prefix), checkPrefix) }).env("*_CACHE_PREFIX"),
	newOption("trt_engine_decryption_enable", notInKey, "keep cached engines encrypted",
		func(o *Options) setting { return boolean(&o.EngineCache.Encrypt) }).env("*_ENGINE_DECRYPTION_ENABLE"),
	newOption("trt_engine_decryption_lib_path", notInKey, "C library with the decrypt and encrypt functions",
		func(o *Options) setting { return text(&o.EngineCache.CipherLibrary) }).env("*_ENGINE_DECRYPTION_LIB_PATH").onlyWith("trt_engine_decryption_enable"),
	newOption("never_build", notInKey, "fail rather than build an engine that is not in the cache",
		func(o *Options) setting { return boolean(&o.NeverBuild) }),
	newOption("build_in_child", notInKey, "parse and build in a child process, where a crash is an error (the command's and the server's default)",
		func(o *Options) setting { return childSetting(&o.BuildInChild) }),
	newOption("build_in_background", notInKey, "answer on the fallback while the engines are built",
		func(o *Options) setting { return boolean(&o.BuildInBackground) }),
	newOption("trt_timing_cache_enable", notInKey, "keep kernel timings; on RTX, compiled kernels (default: where possible)",
		func(o *Options) setting { return threeWay(&o.TimingCache.Mode, On, Off) }).env("*_TIMING_CACHE_ENABLE"),
	newOption("trt_timing_cache_path", notInKey, "folder of the timing cache (default: that of the engine cache)",
		func(o *Options) setting { return text(&o.TimingCache.Dir) }).env("*_GLOBAL_CACHE_PATH"),
	newOption("trt_force_timing_cache", notInKey, "accept timings from another model of GPU",
		func(o *Options) setting { return boolean(&o.TimingCache.IgnoreMismatch) }).env("*_FORCE_TIMING_CACHE_ENABLE").onlyWith("trt_timing_cache_enable"),

	newOption("trt_weight_stripped_engine_enable", inKey|atLoad, "leave the weights out of the plan, and refit on loading",
		func(o *Options) setting { return boolean(&o.Build.StripWeights) }).env("*_WEIGHT_STRIPPED_ENGINE_ENABLE"),
	newOption("trt_onnx_model_folder_path", notInKey, "folder of the original model, for that refit",
		func(o *Options) setting { return text(&o.ContextModel.OriginalDir) }).env("*_ONNX_MODEL_FOLDER_PATH"),
	newOption("trt_onnx_bytestream", notInKey, "content of the original model (Go programs only)",
		func(o *Options) setting { return content(&o.ContextModel.Original) }),
	newOption("trt_onnx_bytestream_size", notInKey, "its length, as a check",
		func(o *Options) setting { return byteCount(&o.originalSize) }),
	newOption("trt_external_data_bytestream", notInKey, "content of its external weights file (Go programs only)",
		func(o *Options) setting { return content(&o.ContextModel.ExternalData) }),
	newOption("trt_external_data_bytestream_size", notInKey, "its length, as a check",
		func(o *Options) setting { return byteCount(&o.externalSize) }),
	newOption("trt_dump_ep_context_model", notInKey, "write an EPContext model of the built engines",
		func(o *Options) setting { return boolean(&o.ContextModel.Dump) }).env("ORT_DUMP_EP_CONTEXT_MODEL"),
	newOption("trt_ep_context_file_path", notInKey, "file or folder for that model (default: <stem>_ctx.onnx)",
		func(o *Options) setting { return text(&o.ContextModel.Path) }),
	newOption("trt_ep_context_embed_mode", notInKey, "0: that model points to its plans; 1: it holds them",
		func(o *Options) setting { return boolean(&o.ContextModel.Embed) }).env("ORT_EP_CONTEXT_EMBED_MODE").onlyWith("trt_dump_ep_context_model"),

	newOption("fallback", notInKey, "run on ONNX Runtime, on the CPU, what TensorRT cannot",
		func(o *Options) setting { return boolean(&o.Fallback) }),
	newOption("fallback_gpu", notInKey, "run that on the GPU, with ONNX Runtime's CUDA provider; implies fallback",
		func(o *Options) setting { return boolean(&o.FallbackGPU) }),
	newOption("fallback_threads", notInKey, "threads for the fallback's work on the CPU (default: GOMAXPROCS, which follows a container's limit)",
		func(o *Options) setting { return number(&o.FallbackThreads, 1, maxConcurrency) }).onlyWith("fallback"),
	newOption("trt_min_subgraph_size", inKeyByContent, "partitions with fewer nodes go to the fallback (default 1; with fallback_gpu, those not worth their cuts)",
		func(o *Options) setting { return number(&o.Partition.MinNodes, 1, math.MaxInt32) }).env("*_MIN_SUBGRAPH_SIZE"),
	newOption("trt_max_partition_iterations", inKeyByContent, "greatest depth of the search for partitions (default 1000)",
		func(o *Options) setting { return number(&o.Partition.MaxIterations, 1, math.MaxInt32) }).env("*_MAX_PARTITION_ITERATIONS"),
	newOption("trt_op_types_to_exclude", inKeyByContent, "op types to keep from TensorRT, separated by commas",
		func(o *Options) setting { return checked(list(&o.Partition.ExcludeOps, ","), checkOps) }).env("*_OP_TYPES_TO_EXCLUDE"),
	newOption("trt_context_memory_sharing_enable", notInKey, "the engines of a run share one scratch buffer",
		func(o *Options) setting { return boolean(&o.Partition.ShareMemory) }).env("*_CONTEXT_MEMORY_SHARING_ENABLE"),
	newOption("trt_dump_subgraphs", notInKey, "write each partition, as the parser gets it, to an ONNX file",
		func(o *Options) setting { return boolean(&o.Partition.Dump) }).env("*_DUMP_SUBGRAPHS"),
	newOption("dump_dir", notInKey, "folder for those files (default: the working directory)",
		func(o *Options) setting { return text(&o.Partition.DumpDir) }).onlyWith("trt_dump_subgraphs"),

	newOption("trt_cuda_graph_enable", notInKey, "replay runs as CUDA graphs (default: where capture works)",
		func(o *Options) setting { return threeWay(&o.Graphs, trt.GraphsRequired, trt.GraphsOff) }).env("*_CUDA_GRAPH_ENABLE"),
	newOption("graph_memory", notInKey, "most memory for the graphs of recurring shapes, in bytes or as 512MiB (default: 1/16 of the GPU's, up to 1GiB)",
		func(o *Options) setting { return byteCount(&o.GraphMemory) }),
	newOption("max_graphs", notInKey, "most CUDA graphs for each engine and run in flight",
		func(o *Options) setting { return number(&o.MaxGraphs, 1, math.MaxInt32) }),
	newOption("concurrency", notInKey, "most runs in flight at once (default 4)",
		func(o *Options) setting { return number(&o.Concurrency, 1, maxConcurrency) }),
	newOption("sleep", notInKey, "wait for the GPU without spinning",
		func(o *Options) setting { return boolean(&o.Sleep) }),
	newOption("allow_host_code", notInKey, "accept plans that carry code for the CPU",
		func(o *Options) setting { return boolean(&o.AllowHostCode) }),
}

// maxConcurrency is far more execution contexts than a GPU can use.
const maxConcurrency = 4096

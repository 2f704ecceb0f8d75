package session

import (
	"math"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/trt"
)

// option is one key, with what Set, String, Keys and resolve need to know of it.
type option struct {
	key string
	// variables are tried in order. A leading * stands for ORT_TENSORRT.
	variables []string
	help      string
	// field returns the option's place in o.
	field func(o *Options) setting
	// needs is the key of a boolean that must be on for this option to do anything.
	needs string
}

func vars(names ...string) []string { return names }

var optionTable = []option{
	{key: "device_id", help: "number of the GPU",
		field: func(o *Options) setting { return number[cuda.Device](&o.Device, 0, math.MaxInt32) }},
	{key: "user_compute_stream", help: "Handle of an open cuda.Stream to run on (Go programs only)",
		field: func(o *Options) setting { return streamSetting(&o.Stream) }},
	{key: "has_user_compute_stream", help: "1 insists on user_compute_stream",
		field: func(o *Options) setting { return boolean(&o.wantStream) }},

	{key: "trt_fp16_enable", variables: vars("*_FP16_ENABLE"), help: "compute in FP16",
		field: func(o *Options) setting { return boolean(&o.Build.FP16) }},
	{key: "trt_bf16_enable", variables: vars("*_BF16_ENABLE"), help: "compute in BF16",
		field: func(o *Options) setting { return boolean(&o.Build.BF16) }},
	{key: "trt_int8_enable", variables: vars("*_INT8_ENABLE"), help: "compute in INT8; needs a calibration table or Q/DQ nodes",
		field: func(o *Options) setting { return boolean(&o.Build.INT8) }},
	{key: "trt_int8_calibration_table_name", variables: vars("*_INT8_CALIBRATION_TABLE_NAME"), needs: "trt_int8_enable",
		help:  "calibration table file; a relative name is in trt_engine_cache_path, or else beside the model",
		field: func(o *Options) setting { return text(&o.Build.CalibrationFile) }},
	{key: "trt_int8_use_native_calibration_table", variables: vars("*_INT8_USE_NATIVE_CALIBRATION_TABLE"), needs: "trt_int8_enable",
		help:  "the table is in TensorRT's format, not ONNX Runtime's",
		field: func(o *Options) setting { return boolean(&o.Build.NativeCalibration) }},
	{key: "trt_layer_norm_fp32_fallback", variables: vars("*_LAYER_NORM_FP32_FALLBACK"), help: "keep layer norm in FP32 under FP16 or BF16",
		field: func(o *Options) setting { return boolean(&o.Build.LayerNormFP32) }},
	{key: "tf32", help: "round FP32 products to TF32 (default 1)",
		field: func(o *Options) setting { return negated(&o.Build.NoTF32) }},
	{key: "rewrite_precision", help: "get FP16, BF16 and INT8 by rewriting the graph on lines 8 and 10 too",
		field: func(o *Options) setting { return boolean(&o.Build.RewritePrecision) }},

	{key: "trt_profile_min_shapes", variables: vars("*_PROFILE_MIN_SHAPES"), help: "smallest shapes, as ids:1x1,mask:1x1; a name's next mention is the next profile",
		field: func(o *Options) setting { return shapes(&o.Profiles, bounds[0].of) }},
	{key: "trt_profile_opt_shapes", variables: vars("*_PROFILE_OPT_SHAPES"), help: "shapes to tune for",
		field: func(o *Options) setting { return shapes(&o.Profiles, bounds[1].of) }},
	{key: "trt_profile_max_shapes", variables: vars("*_PROFILE_MAX_SHAPES"), help: "largest shapes",
		field: func(o *Options) setting { return shapes(&o.Profiles, bounds[2].of) }},

	{key: "trt_max_workspace_size", variables: vars("*_MAX_WORKSPACE_SIZE"), help: "most scratch memory for a layer, in bytes or as 512MiB (default: the whole GPU)",
		field: func(o *Options) setting { return byteCount(&o.Build.Workspace) }},
	{key: "trt_builder_optimization_level", variables: vars("*_BUILDER_OPTIMIZATION_LEVEL"), help: "0 (builds fastest) to 5 (runs fastest) (default 3)",
		field: func(o *Options) setting { return optional(&o.Build.OptimizationLevel, 5, "auto") }},
	{key: "trt_build_heuristics_enable", variables: vars("*_BUILD_HEURISTICS_ENABLE"), help: "lower the optimization level to 2",
		field: func(o *Options) setting { return boolean(&o.Build.Heuristics) }},
	{key: "trt_sparsity_enable", variables: vars("*_SPARSITY_ENABLE"), help: "use sparse kernels for 2:4 sparse weights",
		field: func(o *Options) setting { return boolean(&o.Build.Sparsity) }},
	{key: "trt_auxiliary_streams", variables: vars("*_AUXILIARY_STREAMS"), help: "most extra streams for an engine (default -1: TensorRT decides)",
		field: func(o *Options) setting { return optional(&o.Build.AuxStreams, math.MaxInt32, "-1") }},
	{key: "trt_tactic_sources", variables: vars("*_TACTIC_SOURCES"), help: "kernel sources to add and remove, as +CUBLAS,-JIT_CONVOLUTIONS",
		field: func(o *Options) setting { return checked(text(&o.Build.TacticSources), checkTactics) }},
	{key: "trt_extra_plugin_lib_paths", variables: vars("*_EXTRA_PLUGIN_LIB_PATHS"), help: "plugin libraries, separated by ;",
		field: func(o *Options) setting { return list(&o.Plugins, ";") }},
	{key: "trt_engine_hw_compatible", help: "build for every GPU from Ampere on",
		field: func(o *Options) setting { return boolean(&o.Build.HardwareCompatible) }},
	{key: "version_compatible", help: "build a plan that later releases of TensorRT run",
		field: func(o *Options) setting { return boolean(&o.Build.VersionCompatible) }},
	{key: "trt_force_sequential_engine_build", variables: vars("*_FORCE_SEQUENTIAL_ENGINE_BUILD"), help: "one build at a time in the process (default 1)",
		field: func(o *Options) setting { return threeWay(&o.Build.Sequential, On, Off) }},
	{key: "trt_detailed_build_log", variables: vars("*_DETAILED_BUILD_LOG_ENABLE"), help: "log TensorRT's verbose lines and the build's duration",
		field: func(o *Options) setting { return boolean(&o.Build.DetailedLog) }},
	{key: "detailed_layers", help: "keep each layer's types and tactic in the plan",
		field: func(o *Options) setting { return boolean(&o.Build.DetailedLayers) }},

	{key: "trt_dla_enable", variables: vars("*_DLA_ENABLE"), help: "use a deep learning accelerator; needs FP16 or INT8",
		field: func(o *Options) setting { return boolean(&o.Build.DLA.Enable) }},
	{key: "trt_dla_core", variables: vars("*_DLA_CORE"), needs: "trt_dla_enable", help: "number of the DLA core",
		field: func(o *Options) setting { return number(&o.Build.DLA.Core, 0, math.MaxInt32) }},
	{key: "trt_dla_mem_pool_limit", needs: "trt_dla_enable", help: "size of the DLA's local DRAM pool, in bytes",
		field: func(o *Options) setting { return byteCount(&o.Build.DLA.MemoryLimit) }},
	{key: "trt_dla_gpu_fallback_enable", help: "run on the GPU what the DLA cannot (default 1)",
		field: func(o *Options) setting { return negated(&o.Build.DLA.NoGPUFallback) }},
	{key: "trt_dla_enable_uint8_asymmetric_quantization", needs: "trt_dla_enable", help: "parse UINT8 and asymmetric quantization for the DLA",
		field: func(o *Options) setting { return boolean(&o.Build.DLA.Uint8Asymmetric) }},
	{key: "trt_dla_adjust_for_dla", needs: "trt_dla_enable", help: "let the parser alter layers to suit the DLA",
		field: func(o *Options) setting { return boolean(&o.Build.DLA.Adjust) }},

	{key: "trt_engine_cache_enable", variables: vars("*_ENGINE_CACHE_ENABLE"), help: "keep built engines (default: where possible)",
		field: func(o *Options) setting { return threeWay(&o.EngineCache.Mode, On, Off) }},
	{key: "trt_engine_cache_path", variables: vars("*_CACHE_PATH", "*_ENGINE_CACHE_PATH"), help: "folder of the engine cache (default: in the user's cache folder)",
		field: func(o *Options) setting { return text(&o.EngineCache.Dir) }},
	{key: "trt_engine_cache_prefix", variables: vars("*_CACHE_PREFIX"), help: "start of the names of cached engines",
		field: func(o *Options) setting { return checked(text(&o.EngineCache.Prefix), checkPrefix) }},
	{key: "trt_engine_decryption_enable", variables: vars("*_ENGINE_DECRYPTION_ENABLE"), help: "keep cached engines encrypted",
		field: func(o *Options) setting { return boolean(&o.EngineCache.Encrypt) }},
	{key: "trt_engine_decryption_lib_path", variables: vars("*_ENGINE_DECRYPTION_LIB_PATH"), needs: "trt_engine_decryption_enable",
		help:  "C library with the decrypt and encrypt functions",
		field: func(o *Options) setting { return text(&o.EngineCache.CipherLibrary) }},
	{key: "never_build", help: "fail rather than build an engine that is not in the cache",
		field: func(o *Options) setting { return boolean(&o.NeverBuild) }},
	{key: "build_in_child", help: "parse and build in a child process, where a crash is an error (the command's and the server's default)",
		field: func(o *Options) setting { return childSetting(&o.BuildInChild) }},
	{key: "trt_timing_cache_enable", variables: vars("*_TIMING_CACHE_ENABLE"), help: "keep kernel timings; on RTX, compiled kernels (default: where possible)",
		field: func(o *Options) setting { return threeWay(&o.TimingCache.Mode, On, Off) }},
	{key: "trt_timing_cache_path", variables: vars("*_GLOBAL_CACHE_PATH"), help: "folder of the timing cache (default: that of the engine cache)",
		field: func(o *Options) setting { return text(&o.TimingCache.Dir) }},
	{key: "trt_force_timing_cache", variables: vars("*_FORCE_TIMING_CACHE_ENABLE"), needs: "trt_timing_cache_enable",
		help:  "accept timings from another model of GPU",
		field: func(o *Options) setting { return boolean(&o.TimingCache.IgnoreMismatch) }},

	{key: "trt_weight_stripped_engine_enable", variables: vars("*_WEIGHT_STRIPPED_ENGINE_ENABLE"), help: "leave the weights out of the plan, and refit on loading",
		field: func(o *Options) setting { return boolean(&o.Build.StripWeights) }},
	{key: "trt_onnx_model_folder_path", variables: vars("*_ONNX_MODEL_FOLDER_PATH"), help: "folder of the original model, for that refit",
		field: func(o *Options) setting { return text(&o.ContextModel.OriginalDir) }},
	{key: "trt_onnx_bytestream", help: "content of the original model (Go programs only)",
		field: func(o *Options) setting { return content(&o.ContextModel.Original) }},
	{key: "trt_onnx_bytestream_size", help: "its length, as a check",
		field: func(o *Options) setting { return byteCount(&o.originalSize) }},
	{key: "trt_external_data_bytestream", help: "content of its external weights file (Go programs only)",
		field: func(o *Options) setting { return content(&o.ContextModel.ExternalData) }},
	{key: "trt_external_data_bytestream_size", help: "its length, as a check",
		field: func(o *Options) setting { return byteCount(&o.externalSize) }},
	{key: "trt_dump_ep_context_model", variables: vars("ORT_DUMP_EP_CONTEXT_MODEL"), help: "write an EPContext model of the built engines",
		field: func(o *Options) setting { return boolean(&o.ContextModel.Dump) }},
	{key: "trt_ep_context_file_path", help: "file or folder for that model (default: <stem>_ctx.onnx)",
		field: func(o *Options) setting { return text(&o.ContextModel.Path) }},
	{key: "trt_ep_context_embed_mode", variables: vars("ORT_EP_CONTEXT_EMBED_MODE"), needs: "trt_dump_ep_context_model",
		help:  "0: that model points to its plans; 1: it holds them",
		field: func(o *Options) setting { return boolean(&o.ContextModel.Embed) }},

	{key: "fallback", help: "run on ONNX Runtime, on the CPU, what TensorRT cannot",
		field: func(o *Options) setting { return boolean(&o.Fallback) }},
	{key: "trt_min_subgraph_size", variables: vars("*_MIN_SUBGRAPH_SIZE"), help: "partitions with fewer nodes go to the fallback (default 1)",
		field: func(o *Options) setting { return number(&o.Partition.MinNodes, 1, math.MaxInt32) }},
	{key: "trt_max_partition_iterations", variables: vars("*_MAX_PARTITION_ITERATIONS"), help: "greatest depth of the search for partitions (default 1000)",
		field: func(o *Options) setting { return number(&o.Partition.MaxIterations, 1, math.MaxInt32) }},
	{key: "trt_op_types_to_exclude", variables: vars("*_OP_TYPES_TO_EXCLUDE"), help: "op types to keep from TensorRT, separated by commas",
		field: func(o *Options) setting { return checked(list(&o.Partition.ExcludeOps, ","), checkOps) }},
	{key: "trt_context_memory_sharing_enable", variables: vars("*_CONTEXT_MEMORY_SHARING_ENABLE"), help: "the engines of a run share one scratch buffer",
		field: func(o *Options) setting { return boolean(&o.Partition.ShareMemory) }},
	{key: "trt_dump_subgraphs", variables: vars("*_DUMP_SUBGRAPHS"), help: "write each partition, as the parser gets it, to an ONNX file",
		field: func(o *Options) setting { return boolean(&o.Partition.Dump) }},
	{key: "dump_dir", needs: "trt_dump_subgraphs", help: "folder for those files (default: the working directory)",
		field: func(o *Options) setting { return text(&o.Partition.DumpDir) }},

	{key: "trt_cuda_graph_enable", variables: vars("*_CUDA_GRAPH_ENABLE"), help: "replay runs as CUDA graphs (default: where capture works)",
		field: func(o *Options) setting { return threeWay(&o.Graphs, trt.GraphsRequired, trt.GraphsOff) }},
	{key: "max_graphs", help: "most CUDA graphs kept per execution context",
		field: func(o *Options) setting { return number(&o.MaxGraphs, 1, math.MaxInt32) }},
	{key: "concurrency", help: "most runs in flight at once (default 4)",
		field: func(o *Options) setting { return number(&o.Concurrency, 1, maxConcurrency) }},
	{key: "sleep", help: "wait for the GPU without spinning",
		field: func(o *Options) setting { return boolean(&o.Sleep) }},
	{key: "allow_host_code", help: "accept plans that carry code for the CPU",
		field: func(o *Options) setting { return boolean(&o.AllowHostCode) }},
}

// maxConcurrency is far more execution contexts than a GPU can use.
const maxConcurrency = 4096

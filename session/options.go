package session

import (
	"context"
	"log/slog"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// Switch is the state of a feature that is on unless turned off.
type Switch int

// The states of a [Switch].
const (
	// Auto uses the feature where it works. Elsewhere the session does without and says so in its report.
	Auto Switch = iota
	// On insists on the feature: where it cannot work, the session fails.
	On
	// Off never uses the feature.
	Off
)

// Options are the options of a session. The zero value is the fast default.
//
// The name in brackets is the option's key for [Options.Set]. An option left at zero
// takes the value of its ORT_TENSORRT_* variable, if there is one, unless it was given
// through Set. An option either takes effect or makes Open fail.
//
// Options may be copied. Neither Set nor a session writes to the slices and maps in them.
type Options struct {
	// Library is the TensorRT to use. If nil, [trt.Open] picks one.
	Library *trt.Library
	// Device is the GPU (device_id).
	Device cuda.Device
	// Stream, if not nil, carries all copies and inference (user_compute_stream), one run
	// at a time. It must belong to Device, and the caller still closes it.
	Stream *cuda.Stream
	// Allocator, if not nil, supplies the GPU memory that TensorRT asks for. It serves one
	// session at a time, whose builds in this process use a [trt.Allocator.Share] of it. The caller still closes it.
	Allocator *trt.Allocator
	// Logger gets the session's and TensorRT's messages. Nil sends warnings and errors to [slog.Default].
	Logger *slog.Logger
	// Progress is told of each phase and step of a build, one call at a time, from any goroutine.
	Progress func(builder.ProgressEvent)

	// Fallback runs on ONNX Runtime, on the CPU, whatever TensorRT cannot (fallback).
	Fallback bool
	// FallbackGPU is Fallback on ONNX Runtime's CUDA provider, on the session's GPU (fallback_gpu). If that cannot load, Open fails.
	FallbackGPU bool
	// FallbackThreads is the number of threads for the fallback's work on the CPU (fallback_threads).
	// Zero means GOMAXPROCS, which follows a container's CPU limit.
	FallbackThreads int
	// AllowHostCode accepts plans that carry code for the CPU, as version-compatible ones do (allow_host_code).
	AllowHostCode bool
	// NeverBuild makes an engine that is not in the cache an error (never_build).
	NeverBuild bool
	// BuildInChild parses and builds in a child process (build_in_child). A crash there is an error that
	// matches [ErrCrashed], or a case for the fallback, and the end of a context stops a build at once. It
	// needs [BuildMain]. The child has only the plugins in Plugins and those registered before BuildMain, and does not use Allocator.
	BuildInChild bool
	// BuildInBackground has the fallback answer while the engines of an ONNX model are built or widened (build_in_background),
	// so neither Open nor a run waits for a build: see [Session.WaitForEngines] and [Trace]. It turns Fallback on, and
	// BuildInChild too if [BuildMain] was called and there is no Allocator. The engines use a [trt.Allocator.Share] of that.
	BuildInBackground bool
	// Concurrency is the most runs in flight at once; more wait their turn (concurrency). Zero means 4.
	Concurrency int
	// Sleep waits for the GPU without spinning, which saves CPU time and adds latency (sleep).
	Sleep bool
	// Graphs says whether runs are replayed as CUDA graphs (trt_cuda_graph_enable).
	Graphs trt.GraphMode
	// GraphMemory bounds the bytes, pinned and on the GPU, of the execution contexts that give recurring shapes
	// a CUDA graph each (graph_memory). Zero means a sixteenth of the GPU's memory, and at most 1 GiB.
	GraphMemory int64
	// MaxGraphs bounds the number of those graphs, for each engine and run in flight (max_graphs). Zero means no bound.
	MaxGraphs int
	// Plugins are the paths of plugin libraries to load (trt_extra_plugin_lib_paths). They are never unloaded.
	Plugins []string

	// Profiles are the optimization profiles (trt_profile_min_shapes, trt_profile_opt_shapes
	// and trt_profile_max_shapes). Each has a range for every dynamic input: of its
	// dimensions or, for a shape tensor, of its values. In an input's name, * stands for any text.
	// With neither Profiles nor Axes, the engine is built for the first run's shapes and rebuilt as they grow.
	Profiles []trt.Profile
	// Axes gives the dynamic axes of the inputs their ranges, by the names that the model has for them
	// (profile_axes). An axis named by an expression, such as "past + sequence", is worked out from the others.
	// Any axis can also be named by its input and index, as in "image[2]" or "past_key_values.*[2]".
	// They make one profile, or complete each of Profiles with the inputs that it leaves out.
	Axes map[string]Axis

	Build        BuildOptions
	EngineCache  EngineCacheOptions
	TimingCache  TimingCacheOptions
	Partition    PartitionOptions
	ContextModel ContextModelOptions

	// given has a bit for each row of the option table that Set has written, so that a zero can beat a variable.
	given [2]uint64
	// The lengths that the _size keys promise for ContextModel.Original and ContextModel.ExternalData.
	originalSize, externalSize int64
	// wantStream is has_user_compute_stream.
	wantStream bool
	// beforeBuild is set in the resolved options of a session that builds in the background.
	beforeBuild func(context.Context) error
}

// Axis is the range of sizes that a dynamic axis takes.
type Axis struct {
	// Min and Max are the smallest and the largest size, and Opt is the one to tune for. A zero Opt means Max.
	Min, Opt, Max int64
}

// BuildOptions decide what engine is built, and how.
type BuildOptions struct {
	// FP16 computes in half precision; inputs and outputs keep their types (trt_fp16_enable).
	FP16 bool
	// BF16 computes in bfloat16 (trt_bf16_enable). Line 8 has none.
	BF16 bool
	// INT8 computes in 8-bit integers (trt_int8_enable). It needs either a calibration table or a model with Q/DQ nodes.
	INT8 bool
	// Calibration is a calibration table in memory, as [Calibrate] returns. It excludes CalibrationFile.
	Calibration CalibrationTable
	// CalibrationFile names a calibration table (trt_int8_calibration_table_name). A relative
	// name is looked up in EngineCache.Dir or, if that is empty, beside the model.
	CalibrationFile string
	// NativeCalibration says that CalibrationFile is in TensorRT's format and not in one of
	// ONNX Runtime's (trt_int8_use_native_calibration_table).
	NativeCalibration bool
	// LayerNormFP32 keeps a decomposed layer norm in FP32 under FP16 or BF16 (trt_layer_norm_fp32_fallback).
	LayerNormFP32 bool
	// NoTF32 stops FP32 products from being rounded to TF32 (tf32=0).
	NoTF32 bool
	// RewritePrecision gets FP16, BF16 and INT8 by rewriting the graph on lines 8 and 10 too,
	// as is always done on 11 and RTX (rewrite_precision).
	RewritePrecision bool
	// AllowFloat64AsFloat32 lets TensorRT, which has no float64, compute it in float32 (allow_float64_as_float32).
	// Without it, such nodes are unsupported: they go to the fallback, or are an error.
	AllowFloat64AsFloat32 bool
	// AllowOverflow vouches that no float in the graph overflows (allow_overflow). A deep network then
	// runs faster, and one that does overflow may give plausible numbers. FP16, BF16 and INT8 imply it.
	AllowOverflow bool

	// Workspace bounds the scratch memory of a layer, in bytes (trt_max_workspace_size). Zero means the whole GPU.
	Workspace int64
	// OptimizationLevel is 0 (builds fastest) to 5 (runs fastest) (trt_builder_optimization_level). Nil means 3.
	OptimizationLevel *int
	// Heuristics lowers the optimization level to 2 (trt_build_heuristics_enable).
	Heuristics bool
	// Sparsity uses sparse kernels for weights that are 2:4 sparse already (trt_sparsity_enable).
	Sparsity bool
	// AuxStreams bounds the extra streams of an engine (trt_auxiliary_streams). Nil leaves it to TensorRT.
	AuxStreams *int
	// TacticSources edits the default sources of kernels, as in "+CUBLAS,-JIT_CONVOLUTIONS" (trt_tactic_sources).
	TacticSources string

	// StripWeights leaves the weights out of the plan; they are put back from the model on
	// loading (trt_weight_stripped_engine_enable).
	StripWeights bool
	// HardwareCompatible builds for every GPU from Ampere on (trt_engine_hw_compatible).
	HardwareCompatible bool
	// VersionCompatible builds a plan that later releases of TensorRT run (version_compatible).
	VersionCompatible bool

	// Sequential allows one build at a time in the process, since parallel builds crash some
	// releases (trt_force_sequential_engine_build).
	Sequential Switch
	// DetailedLog sends TensorRT's verbose lines and the build's duration to the logger (trt_detailed_build_log).
	DetailedLog bool
	// DetailedLayers keeps each layer's types and tactic in the plan, for the inspector (detailed_layers).
	DetailedLayers bool

	DLA DLAOptions
}

// DLAOptions place layers on a deep learning accelerator, which Jetson and DRIVE boards have.
type DLAOptions struct {
	// Enable uses the DLA (trt_dla_enable). It needs FP16 or INT8.
	Enable bool
	// Core is the index of the DLA core (trt_dla_core).
	Core int
	// MemoryLimit bounds the DLA's local DRAM pool, in bytes (trt_dla_mem_pool_limit). Zero means TensorRT's default.
	MemoryLimit int64
	// NoGPUFallback makes a layer that the DLA cannot run an error (trt_dla_gpu_fallback_enable=0).
	NoGPUFallback bool
	// Uint8Asymmetric lets the parser take UINT8 and asymmetric quantization (trt_dla_enable_uint8_asymmetric_quantization).
	Uint8Asymmetric bool
	// Adjust lets the parser alter layers to suit the DLA (trt_dla_adjust_for_dla).
	Adjust bool
}

// EngineCacheOptions say where built engines are kept. A plan is executable code: the folder must be trusted.
type EngineCacheOptions struct {
	// Mode turns the cache on or off (trt_engine_cache_enable). Setting another field of this struct turns Auto into On.
	Mode Switch
	// Dir is the folder, which is created if need be (trt_engine_cache_path). Empty means one in the user's
	// cache folder, which is kept within 10 GiB by dropping the least recently used entries.
	Dir string
	// Prefix starts the name of each entry (trt_engine_cache_prefix).
	Prefix string
	// Encrypt stores and loads plans through CipherLibrary or Cipher (trt_engine_decryption_enable).
	// Setting Cipher implies it.
	Encrypt bool
	// CipherLibrary is the path of a C library with ONNX Runtime's decrypt and encrypt functions (trt_engine_decryption_lib_path).
	CipherLibrary string
	// Cipher does in Go what CipherLibrary does, and excludes it.
	Cipher Cipher
}

// Cipher stores plans encrypted. It does the file I/O, and may derive its key from the path.
type Cipher interface {
	// Encrypt writes plan to the file at path. It must neither change nor keep plan.
	Encrypt(path string, plan []byte) error
	// Decrypt returns the plan in the file at path.
	Decrypt(path string) ([]byte, error)
}

// TimingCacheOptions say where kernel timings are kept, which make later builds faster.
// TensorRT-RTX has no timings; there the kernels compiled at run time are kept instead.
type TimingCacheOptions struct {
	// Mode turns the cache on or off (trt_timing_cache_enable). Setting another field of this struct turns Auto into On.
	Mode Switch
	// Dir is the folder (trt_timing_cache_path). Empty means that of the engine cache.
	Dir string
	// IgnoreMismatch accepts timings taken on another model of GPU (trt_force_timing_cache).
	IgnoreMismatch bool
}

// PartitionOptions say how a model is divided between TensorRT and the fallback.
type PartitionOptions struct {
	// MinNodes sends smaller partitions to the fallback (trt_min_subgraph_size). Zero means 1 or,
	// with [Options.FallbackGPU], the partitions that gain less than their cuts cost.
	MinNodes int
	// MaxIterations bounds the depth of the search for partitions (trt_max_partition_iterations). Zero means 1000.
	MaxIterations int
	// ExcludeOps are op types to keep from TensorRT (trt_op_types_to_exclude).
	ExcludeOps []string
	// ShareMemory gives the engines of a run one scratch buffer between them (trt_context_memory_sharing_enable).
	ShareMemory bool
	// Dump writes each partition, as the parser gets it, to an ONNX file in DumpDir (trt_dump_subgraphs).
	Dump bool
	// DumpDir is the folder for Dump (dump_dir). Empty means the working directory.
	DumpDir string
}

// ContextModelOptions concern EPContext models: ONNX files that hold built engines, or point to them.
type ContextModelOptions struct {
	// Dump writes such a model once the engines are built (trt_dump_ep_context_model).
	Dump bool
	// Path is the file or folder to write it to and, for a model given as bytes, the base of the
	// paths in it (trt_ep_context_file_path). Empty means <stem>_ctx.onnx in the working directory.
	Path string
	// Embed puts the plans in the model and not beside it (trt_ep_context_embed_mode).
	Embed bool

	// OriginalDir is the folder of the original model, whose weights a stripped engine needs (trt_onnx_model_folder_path).
	OriginalDir string
	// Original is that model itself, in place of OriginalDir (trt_onnx_bytestream).
	Original []byte
	// ExternalData is the content of Original's external weights file (trt_external_data_bytestream).
	ExternalData []byte
}

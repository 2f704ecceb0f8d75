// The fake TensorRT, compiled once for each release against that release's table.h.
// A function named Class_method fills that slot of that class's vtable: see vtables.c.
#ifndef FAKE_NVINFER_H
#define FAKE_NVINFER_H

#include "../model/model.h"
#include "table.h"

#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define LINE8 (!TRT_RTX && TRT_MAJOR == 8)
#define WEAKLY_TYPED_LINE (!TRT_RTX && TRT_MAJOR <= 10)
#define BIT(n) (1u << (n))

enum { LOG_ERROR = 1, LOG_WARNING, LOG_INFO, LOG_VERBOSE };
enum { E_INTERNAL = 2, E_ARGUMENT, E_CONFIG, E_ALLOCATION, E_INITIALIZATION, E_EXECUTION, E_STATE = 9 };
enum { MIN, OPT, MAX };
enum { MAX_SHAPE_VALUES = 64, ALIGNMENT = 256 };

#if TRT_DIMS_BITS == 32
typedef struct { int32_t rank, d[MAX_RANK]; } Dims;
typedef Dims DimsArg;
#define DIMS_ARG(d) (&(d))
#else
typedef struct { int32_t rank; int64_t d[MAX_RANK]; } Dims;
typedef const Dims *DimsArg;
#define DIMS_ARG(d) (d)
#endif
#define NO_DIMS ((Dims){.rank = -1})

typedef struct { int32_t type; const void *values; int64_t count; } Weights;
typedef struct { const char *kind; int32_t major, minor; } InterfaceInfo;
typedef void (*Function)(void);

// Callback is an object of the caller's. Its vtable pointer is kept to notice when it has been freed.
typedef struct { Function **object, *vtable; } Callback;
#define VCALL(object, slot, result, ...) ((result (*)(void *, ##__VA_ARGS__))(*(Function **)(object))[SLOT_##slot])

// Public is what the caller holds. Its impl points back at the Object, which is what methods receive.
// A kind of layer has a second impl, for the methods that only it has.
typedef struct { const Function *vtable; void *impl, *kind; } Public;

// An Object is never freed, so that a use after its destruction is a violation and not a crash.
typedef struct Object {
  const Function *vtable;
  Public pub;
  Tracked t;
  Callback logger, recorder;
  struct Object *holds[3]; // These must outlive it.
  _Atomic int holders;
  void (*destroy)(void *);
} Object;

#define PUBLIC(x) ((x) ? (void *)&((Object *)(x))->pub : NULL)
#define IMPL(p) ((p) ? ((const Public *)(p))->impl : NULL)
#define NEW(Type, class, kind, parent, destroy) ((Type *)object_new(sizeof(Type), vtable_##class, kind, (Object *)(parent), destroy))

// ENTER starts a method, and leaves it with the given result if the object is dead or a test asked for a failure.
#define ENTER(self, ...) do { if (!object_enter((Object *)(self), __func__, COUNT())) return __VA_ARGS__; } while (0)
// ENTER_GPU also requires the object's device to be current.
#define ENTER_GPU(self, ...) do { ENTER(self, __VA_ARGS__); if (!object_on_gpu((Object *)(self), __func__)) return __VA_ARGS__; } while (0)
#define REQUIRE(self, condition, result, ...) do { if (!(condition)) return report((Object *)(self), E_ARGUMENT, __VA_ARGS__), result; } while (0)

#define GETTER(name, Self, Type, value) Type name(Self *self) { ENTER(self, (Type){0}); return value; }
#define SETTER(name, Self, Type, field) void name(Self *self, Type value) { ENTER(self); self->field = value; }
#define PROPERTY(class, name, Self, Type, field) SETTER(class##_set##name, Self, Type, field) GETTER(class##_get##name, Self, Type, self->field)
// CHECKED is a property whose setter refuses a value that is not valid.
#define CHECKED(class, name, Self, Type, field, valid) \
  GETTER(class##_get##name, Self, Type, self->field) \
  bool class##_set##name(Self *self, Type value) { \
    ENTER(self, false); \
    REQUIRE(self, valid, false, "set" #name ": condition: " #valid); \
    self->field = value; \
    return true; \
  }
#define STRING_PROPERTY(class, name, Self, field) \
  GETTER(class##_get##name, Self, const char *, self->field) \
  bool class##_set##name(Self *self, const char *value) { ENTER(self, false); replace(&self->field, value); return true; }
#define FLAGS(class, Self, field, known) \
  CHECKED(class, Flags, Self, uint32_t, field, !(value & ~(uint32_t)(known))) \
  bool class##_getFlag(Self *self, int flag) { ENTER(self, false); return is_flag(&self->o, flag, known) && self->field & BIT(flag); } \
  bool class##_setFlag(Self *self, int flag) { ENTER(self, false); return is_flag(&self->o, flag, known) && (self->field |= BIT(flag), true); } \
  bool class##_clearFlag(Self *self, int flag) { ENTER(self, false); return is_flag(&self->o, flag, known) && (self->field &= ~BIT(flag), true); }
#define RECORDER(class) \
  void class##_setErrorRecorder(Object *self, void *recorder) { ENTER(self); set_recorder(self, recorder); } \
  GETTER(class##_getErrorRecorder, Object, void *, self->recorder.object)

#define CLASSES(X) \
  X(VHostMemory) X(VRuntime) X(VRefitter) X(VOptimizationProfile) X(VCudaEngine) X(VExecutionContext) X(VEngineInspector) \
  X(VTensor) X(VLayer) X(VNetworkDefinition) X(VTimingCache) X(VBuilderConfig) X(VBuilder) X(IParser) X(IParserError) \
  X(VConstantLayer) X(VElementWiseLayer) X(IPluginRegistry) X(IPluginCreator) X(ILoggerFinder) CLASSES_SINCE_10(X) CLASSES_OF_RTX(X)
#if LINE8
#define CLASSES_SINCE_10(X)
#else
#define CLASSES_SINCE_10(X) X(VSerializationConfig) X(VRuntimeConfig) X(IParserRefitter)
#endif
#if TRT_RTX
#define CLASSES_OF_RTX(X) X(VRuntimeCache)
#else
#define CLASSES_OF_RTX(X)
#endif
#define DECLARE_VTABLE(class) extern Function vtable_##class[];
CLASSES(DECLARE_VTABLE)

// object.c

// GpuMemory is an allocation of TensorRT's own, made through the caller's allocator if there is one.
typedef struct { Callback allocator; void *p; bool async; } GpuMemory;
typedef struct { Object o; char *data; size_t size; } HostMemory;

extern void *_Atomic last_logger;

void *object_new(size_t size, const Function *vtable, const char *kind, Object *parent, void (*destroy)(void *));
void object_hold(Object *o, void *other);
void object_destroy(Object *o);
bool object_enter(Object *o, const char *call, int failure);
bool object_on_gpu(Object *o, const char *call);
Callback callback(void *object);
bool callback_live(Callback c, const char *what);
void set_recorder(Object *o, void *recorder);
void say(Object *o, int severity, const char *format, ...) PRINTF(3);
void report(Object *o, int code, const char *format, ...) PRINTF(3);
bool is_flag(Object *o, int flag, uint64_t known);
void replace(char **field, const char *value);
Dims to_dims(const Shape *s);
Shape to_shape(const Dims *d);
bool gpu_alloc(Object *o, GpuMemory *m, Callback allocator, size_t size, bool async);
void gpu_free(GpuMemory *m);
HostMemory *host_memory(size_t size);
void *host_memory_of(const void *data, size_t size);

// registry.c

typedef struct Registry Registry;
Registry *registry_new(Object *owner);
bool registry_has(Registry *r, const char *name);
void *registry_find(Registry *r, const char *name);

// layer_plugin.c

bool plugin_load(Registry *r, const Model *m, void **plugin);
void *plugin_attach(void *plugin);
void plugin_free(void *plugin);
bool plugin_enqueue(void *plugin, const Shape *shape, void *input, void *output, void *stream);

// plan.c

// Range is one input's part of a profile.
typedef struct {
  Shape dims[3];
  int64_t values[3][MAX_SHAPE_VALUES];
  int32_t narrow_values[3][MAX_SHAPE_VALUES];
  int32_t nvalues, dims_set, values_set; // The last two have a bit for each selector.
} Range;

// Traits are what a plan keeps of its config, in a form that every release can read.
typedef struct {
  int32_t profiles, major, minor, hardware_level, verbosity, tactic_sources, capability, aux_streams;
  int32_t compatible, embeds_runtime, embeds_plugins, refittable, stripped, streamable, shares_profiles, dla, half;
} Traits;

typedef struct {
  uint8_t version[4];
  Traits traits;
  Model model;
  Range *ranges; // By profile, then input.
  int64_t padding;
} Plan;

// Source is where a plan is read from: a blob, or an IStreamReader of either version.
typedef struct { const char *blob; size_t size; void *reader; int reader_version; } Source;

enum { HEADER_SIZE = 28 };
#define PLAN_MAGIC (TRT_RTX ? "vtrt" : "ftrt")
#define RANGE(plan, profile, input) (&(plan)->ranges[(profile) * (plan)->model.ninputs + (input)])

HostMemory *plan_write(const Plan *plan);
bool plan_read(Object *o, Source source, Plan *plan, const uint8_t version[3]);
void plan_free(Plan *plan);
size_t weights_size(const Model *m);
Tensor *tensors_at(const Model *m, const Range *ranges, int selector);

// Building.

typedef struct {
  Object o;
  char **names;
  Range *ranges;
  int count;
  float extra_memory;
} Profile;

typedef struct { Object o; int32_t major, minor, count; uint64_t *keys; } TimingCache;
typedef struct { Object o; Callback allocator; Registry *registry; int threads; _Atomic bool building; } Builder;
typedef struct Network Network;

typedef struct {
  Object o;
  Network *network;
  int index;
  uint32_t formats;
  bool has_range;
  float low, high;
} NetworkTensor;

typedef struct {
  Object o;
  Network *network;
  int index, precision, output_type, device_type; // -1 is unset.
  char *metadata;
} Layer;

struct Network {
  Object o;
  Builder *builder;
  Object *parser;
  Model model;
  uint32_t flags;
  bool broken;
  NetworkTensor **tensors;
  Layer **layers;
};

typedef struct {
  Object o;
  uint32_t flags, tactic_sources, previews, quantization;
  int timing_iterations, capability, dla_core, device_type, verbosity, level, hardware_level, aux_streams, platform, tactics, tiling;
  int nprofiles, nplugins, ncapabilities, capabilities[16];
  int64_t l2_limit;
  size_t pools[8];
  void *stream;
  Callback calibrator, monitor;
  Profile **profiles, *calibration_profile;
  TimingCache *cache;
  char **plugins;
} Config;

#define HAS_FLAG(config, name) (((config)->flags & BIT(ENUM_BuilderFlag_##name)) != 0)

Network *network_new(Builder *b, uint32_t flags);
void network_parsed(Network *n);
bool network_strongly_typed(const Network *n);
NetworkTensor *network_tensor(Network *n, int index);
Config *config_new(Builder *b);
Range *profile_range(Profile *p, const char *name);
bool profile_valid(const Profile *p);
void timing_cache_add(TimingCache *c, uint64_t key);
bool calibrate(Builder *b, Network *n, Config *c, const Range *ranges);

// Running.

typedef struct {
  Object o;
  Callback allocator;
  Registry *registry;
  uint8_t version[3];
  int dla_core, threads;
  uint32_t tempfile_flags;
  bool host_code, deferred;
  char *temporary_directory;
} Runtime;

typedef struct {
  Object o;
  Plan plan;
  Callback allocator;
  GpuMemory weights;
  void *plugin;
  int64_t budget;
  _Atomic int contexts;
  _Atomic uint64_t profiles_taken;
  int in_flight;
} Engine;

typedef struct { Object o; _Atomic int64_t kernels; } RuntimeCache;
typedef struct { Object o; int allocation, specialization, graphs; RuntimeCache *cache; } RuntimeConfig;

typedef struct {
  void *address;
  Shape shape;
  Callback allocator;
} Binding;

typedef struct {
  Object o;
  Engine *engine;
  RuntimeConfig *config;
  RuntimeCache *cache;
  Binding *bindings; // Inputs, then outputs.
  GpuMemory own_memory;
  void *plugin, *memory, *consumed, *stream, *aux[8];
  int64_t memory_size;
  size_t cache_limit;
  int profile, naux, in_flight, nvtx;
  bool debug_sync, emits_profile, enqueued, measured;
  uint64_t warm_shapes;
  Callback profiler, temporary_allocator;
  char *name;
  _Atomic(pthread_t) user;
} Context;

// Use marks a context as being called by this thread, until the end of the scope.
typedef struct { Context *context; } Use;
Use context_use(Context *c, const char *call);
void context_done(Use *use);
#define ENTER_CONTEXT(self, ...) ENTER(self, __VA_ARGS__); __attribute__((cleanup(context_done), unused)) Use use = context_use(self, __func__)

Engine *engine_new(Runtime *r, Plan *plan);
int engine_alias(Engine *self, int io);
int engine_io(Engine *e, const char *name, const char *call);
Value *engine_value(Engine *e, int io);
int64_t engine_memory(Engine *e, int profile);
int64_t activation_size(const Model *m, const Tensor *t);
bool engine_streams_weights(const Engine *e);
Context *context_new(Engine *e, bool own_memory);
Tensor *context_shapes(Context *c, Goal goal, const char *call);
bool refitter_set(Object *refitter, const char *name, Weights w, int location);
bool refitter_wants(Object *refitter, const char *name);
bool refitter_refit(Object *refitter);

#endif

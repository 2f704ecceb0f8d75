// Runs a real plugin object, for a model that is one node whose operator starts with "Go", or is "Swish". The node's alpha is
// its attribute, and its output is like its input.
#include "nvinfer.h"

typedef struct { const char *name; const void *data; int32_t type, length; } Field;
typedef struct { int32_t count; const Field *fields; } Fields;
typedef struct { Dims dims; int32_t type, format; float scale; } Desc;

#if LINE8
#define V2(plugin, method, ...) VCALL(plugin, IPluginV2DynamicExt_##method, __VA_ARGS__)
#else
static void *runtime_of(void *plugin) {
  return VCALL(plugin, IPluginV3_getCapabilityInterface, void *, int)(plugin, ENUM_PluginCapabilityType_kRUNTIME);
}
#endif

// plugin_load makes the plugin as a build would, and then again from what that one serializes.
bool plugin_load(Registry *r, const Model *m, void **plugin) {
  *plugin = NULL;
  if (m->nnodes != 1 || m->nodes->o.op != OP_PLUGIN) return true;
  if (strncmp(m->nodes->op_name, "Go", 2) && strcmp(m->nodes->op_name, "Swish")) return true;
  void *creator = registry_find(r, m->nodes->op_name);
  const Fields fields = {1, &(Field){"alpha", &m->nodes->o.alpha, ENUM_PluginFieldType_kFLOAT32, 1}};
#if LINE8
  void *built = VCALL(creator, IPluginCreator_createPlugin, void *, const char *, const Fields *)(creator, "", &fields);
  if (!built) return false;
  V2(built, getOutputDataType, int32_t, int32_t, const int32_t *, int32_t)(built, 0, &(int32_t){FLOAT}, 1);
  size_t size = V2(built, getSerializationSize, size_t)(built);
  void *state = fk_zalloc(size);
  V2(built, serialize, void, void *)(built, state);
  *plugin = VCALL(creator, IPluginCreator_deserializePlugin, void *, const char *, const void *, size_t)(creator, "", state, size);
  free(state);
#else
  void *(*create)(void *, const char *, const Fields *, int) = VCALL(creator, IPluginCreatorV3One_createPlugin, void *, const char *, const Fields *, int);
  void *built = create(creator, "", &fields, ENUM_TensorRTPhase_kBUILD);
  if (!built) return false;
  void *runtime = runtime_of(built);
  *plugin = create(creator, "", VCALL(runtime, IPluginV3OneRuntime_getFieldsToSerialize, const Fields *)(runtime), ENUM_TensorRTPhase_kRUNTIME);
#endif
  plugin_free(built);
  return *plugin != NULL;
}

void *plugin_attach(void *plugin) {
  if (!plugin) return NULL;
#if LINE8
  return V2(plugin, clone, void *)(plugin);
#else
  void *runtime = runtime_of(plugin);
  return VCALL(runtime, IPluginV3OneRuntime_attachToContext, void *, void *)(runtime, NULL);
#endif
}

void plugin_free(void *plugin) {
#if LINE8
  if (plugin) V2(plugin, destroy, void)(plugin);
#else
  if (plugin) VCALL(plugin, IPluginV3_delete, void, unsigned)(plugin, 1);
#endif
}

bool plugin_enqueue(void *plugin, const Shape *shape, void *input, void *output, void *stream) {
  const Desc desc = {to_dims(shape), FLOAT, LINEAR, 1};
#if LINE8
  return !V2(plugin, enqueue_2, int32_t, const Desc *, const Desc *, void **, void **, void *, void *)(plugin, &desc, &desc, &input, &output, NULL, stream);
#else
  void *runtime = runtime_of(plugin);
  VCALL(runtime, IPluginV3OneRuntime_onShapeChange, int32_t, const Desc *, int32_t, const Desc *, int32_t)(runtime, &desc, 1, &desc, 1);
  return !VCALL(runtime, IPluginV3OneRuntime_enqueue, int32_t, const Desc *, const Desc *, void **, void **, void *, void *)(runtime, &desc, &desc, &input, &output, NULL, stream);
#endif
}

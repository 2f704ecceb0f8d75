// The plugin as an IPluginV2DynamicExt, for line 8. Parameters that a method ignores are left out from the end.
#include "plugin.h"
#include <stdio.h>

enum { VERSION = TRT_MAJOR * 1000 + TRT_MINOR * 100 + TRT_PATCH };

// A creator is one too, with no use for the workspace.
typedef struct {
  const Function *vtable;
  char space[256];
  int64_t workspace;
} Plugin;

static VTABLE(IPluginV2DynamicExt) plugin_table;
static VTABLE(IPluginCreator) creator_table;

static Plugin *clone(const Plugin *self) {
  Plugin *p = malloc(sizeof *p);
  if (p) *p = *self;
  return p;
}

static const char *get_namespace(const Plugin *self) { return self->space; }

static void set_namespace(Plugin *self, const char *space) {
  if (space != self->space) snprintf(self->space, sizeof self->space, "%s", space ? space : "");
}

// TensorRT learns which interface a plugin has from the top byte.
static int32_t plugin_release(void) { return ENUM_PluginVersion_kV2_DYNAMICEXT << 24 | VERSION; }
static int32_t creator_release(void) { return VERSION; }

STRUCT_METHOD(Dims, no_dimensions) { RETURN((Dims){.rank = -1}); }
STRUCT_METHOD(DimsExprs, output_dimensions, int32_t index, const DimsExprs *inputs) { RETURN(inputs[0]); }
static int32_t output_type(void) { return ENUM_DataType_kFLOAT; }
static bool supports(Plugin *self, int32_t position, const TensorDesc *all) { return linear_float(&all[position]); }
static size_t workspace_size(const Plugin *self) { return (size_t)self->workspace; }
static size_t serialized_size(const Plugin *self) { return sizeof self->workspace; }
static void serialize(const Plugin *self, void *to) { memcpy(to, &self->workspace, sizeof self->workspace); }

static int32_t enqueue(Plugin *self, const TensorDesc *in, const TensorDesc *out, const void *const *inputs, void *const *outputs, void *workspace, void *stream) {
  return swap_halves(in, inputs[0], outputs[0], workspace, self->workspace, stream);
}

static Plugin *new_plugin(const Plugin *creator, int64_t workspace) {
  Plugin p = *creator;
  p.vtable = plugin_table.slots;
  p.workspace = workspace;
  return workspace < 0 ? NULL : clone(&p);
}

static Plugin *create(Plugin *creator, const char *layer, const Fields *fields) { return new_plugin(creator, workspace_field(fields)); }

static Plugin *deserialize(Plugin *creator, const char *layer, const void *data, size_t size) {
  int64_t workspace = -1;
  if (size == sizeof workspace) memcpy(&workspace, data, size);
  return new_plugin(creator, workspace);
}

void *new_creator(void) {
  static TypeInfo v2 = {.name = "N8nvinfer19IPluginV2E"}, ext = {.name = "N8nvinfer112IPluginV2ExtE", .base = &v2},
                  dynamic = {.name = "N8nvinfer119IPluginV2DynamicExtE", .base = &ext}, plugin = {.name = "10SwapHalves", .base = &dynamic},
                  base = {.name = "N8nvinfer114IPluginCreatorE"}, maker = {.name = "17SwapHalvesCreator", .base = &base};
  plugin_table.type = describe(&plugin);
  creator_table.type = describe(&maker);

#define METHOD(name, function) FILL(plugin_table, IPluginV2DynamicExt, name, function)
  METHOD(getTensorRTVersion, plugin_release);
  METHOD(getPluginType, plugin_name);
  METHOD(getPluginVersion, plugin_version);
  METHOD(getNbOutputs, one);
  METHOD(initialize, zero);
  METHOD(terminate, nothing);
  METHOD(getSerializationSize, serialized_size);
  METHOD(serialize, serialize);
  METHOD(destroy, free);
  METHOD(clone, clone);
  METHOD(setPluginNamespace, set_namespace);
  METHOD(getPluginNamespace, get_namespace);
  METHOD(complete, nothing);
  METHOD(delete, free);
  METHOD(getOutputDataType, output_type);
  METHOD(attachToContext, nothing);
  METHOD(detachFromContext, nothing);
  METHOD(getOutputDimensions_2, output_dimensions);
  METHOD(supportsFormatCombination, supports);
  METHOD(configurePlugin_2, nothing);
  METHOD(getWorkspaceSize_2, workspace_size);
  METHOD(enqueue_2, enqueue);
  // The base classes' methods for fixed shapes, which a dynamic plugin must answer like this.
  METHOD(getOutputDimensions, no_dimensions);
  METHOD(supportsFormat, zero);
  METHOD(configureWithFormat, nothing);
  METHOD(getWorkspaceSize, zero);
  METHOD(enqueue, one);
  METHOD(isOutputBroadcastAcrossBatch, zero);
  METHOD(canBroadcastInputAcrossBatch, one);
  METHOD(configurePlugin, nothing);
#undef METHOD

#define METHOD(name, function) FILL(creator_table, IPluginCreator, name, function)
  METHOD(getTensorRTVersion, creator_release);
  METHOD(getPluginName, plugin_name);
  METHOD(getPluginVersion, plugin_version);
  METHOD(getFieldNames, field_names);
  METHOD(createPlugin, create);
  METHOD(deserializePlugin, deserialize);
  METHOD(setPluginNamespace, set_namespace);
  METHOD(getPluginNamespace, get_namespace);
  METHOD(complete, nothing);
  METHOD(delete, nothing);

  static Plugin creator = {.vtable = creator_table.slots};
  return &creator;
}

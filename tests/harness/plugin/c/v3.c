// The plugin as an IPluginV3, for line 10 and later. Parameters that a method ignores are left out from the end.
#include "plugin.h"

typedef struct { const char *kind; int32_t major, minor; } InterfaceInfo;
typedef struct Plugin Plugin;

// Each capability is an object of its own, which spares the plugin multiple inheritance.
typedef struct {
  const Function *vtable;
  Plugin *plugin;
} Capability;

struct Plugin {
  const Function *vtable;
  Capability capabilities[3];
  int32_t workspace;
  Field field;
  Fields fields;
};

// TensorRT's description of a tensor during a build.
typedef struct { TensorDesc desc; Dims min, max, opt; } DynamicDesc;

static VTABLE(IPluginV3) plugin_table;
static VTABLE(IPluginV3OneCore) core_table;
static VTABLE(IPluginV3OneBuild) build_table;
static VTABLE(IPluginV3OneRuntime) runtime_table;
static VTABLE(IPluginCreatorV3One) creator_table;

static Plugin *new_plugin(int64_t workspace) {
  Plugin *p = workspace < 0 || workspace > INT32_MAX ? NULL : malloc(sizeof *p);
  if (!p) return NULL;
  *p = (Plugin){
    .vtable = plugin_table.slots,
    .capabilities = {
      [ENUM_PluginCapabilityType_kCORE] = {core_table.slots, p},
      [ENUM_PluginCapabilityType_kBUILD] = {build_table.slots, p},
      [ENUM_PluginCapabilityType_kRUNTIME] = {runtime_table.slots, p},
    },
    .workspace = (int32_t)workspace,
    .field = {"workspace", &p->workspace, ENUM_PluginFieldType_kINT32, 1},
    .fields = {1, &p->field},
  };
  return p;
}

static Plugin *create(void *creator, const char *layer, const Fields *fields) { return new_plugin(workspace_field(fields)); }
static Plugin *clone(Plugin *self) { return new_plugin(self->workspace); }
static Capability *capability(Plugin *self, uint32_t type) { return type < 3 ? &self->capabilities[type] : NULL; }

static int32_t output_types(Capability *self, int32_t *types) { return types[0] = ENUM_DataType_kFLOAT, 0; }

static int32_t output_shapes(Capability *self, const DimsExprs *inputs, int32_t ninputs, const DimsExprs *shapes, int32_t nshapes, DimsExprs *outputs) {
  return outputs[0] = inputs[0], 0;
}

static bool supports(Capability *self, int32_t position, const DynamicDesc *all) { return linear_float(&all[position].desc); }
static size_t workspace_size(Capability *self) { return (size_t)self->plugin->workspace; }
static int32_t format_limit(void) { return 100; }
static Plugin *attach(Capability *self) { return clone(self->plugin); }
static const Fields *to_serialize(Capability *self) { return &self->plugin->fields; }

static int32_t enqueue(Capability *self, const TensorDesc *in, const TensorDesc *out, const void *const *inputs, void *const *outputs, void *workspace, void *stream) {
  return swap_halves(in, inputs[0], outputs[0], workspace, self->plugin->workspace, stream);
}

#define INFO(function, kind) STRUCT_METHOD(InterfaceInfo, function) { RETURN((InterfaceInfo){kind, 1, 0}); }
INFO(plugin_info, "PLUGIN")
INFO(core_info, "PLUGIN_V3ONE_CORE")
INFO(build_info, "PLUGIN_V3ONE_BUILD")
INFO(runtime_info, "PLUGIN_V3ONE_RUNTIME")
INFO(creator_info, "PLUGIN CREATOR_V3ONE")

// CLASS fills in a class's type, and the methods of IVersionedInterface.
#define CLASS(table, class, mangled, parent, info, release)          \
  static TypeInfo class##_type = {.name = mangled, .base = &parent}; \
  table.type = describe(&class##_type);                              \
  FILL(table, class, getAPILanguage, zero);                          \
  FILL(table, class, getInterfaceInfo, info);                        \
  FILL(table, class, complete, nothing);                             \
  FILL(table, class, delete, release)

void *new_creator(void) {
  static TypeInfo versioned = {.name = "N8nvinfer119IVersionedInterfaceE"},
                  any_capability = {.name = "N8nvinfer15v_1_017IPluginCapabilityE", .base = &versioned},
                  any_creator = {.name = "N8nvinfer15v_1_023IPluginCreatorInterfaceE", .base = &versioned};

  CLASS(plugin_table, IPluginV3, "N8nvinfer15v_1_09IPluginV3E", versioned, plugin_info, free);
  FILL(plugin_table, IPluginV3, getCapabilityInterface, capability);
  FILL(plugin_table, IPluginV3, clone, clone);

  CLASS(core_table, IPluginV3OneCore, "N8nvinfer15v_1_016IPluginV3OneCoreE", any_capability, core_info, nothing);
  FILL(core_table, IPluginV3OneCore, getPluginName, plugin_name);
  FILL(core_table, IPluginV3OneCore, getPluginVersion, plugin_version);
  FILL(core_table, IPluginV3OneCore, getPluginNamespace, empty);

  CLASS(build_table, IPluginV3OneBuild, "N8nvinfer15v_1_017IPluginV3OneBuildE", any_capability, build_info, nothing);
  FILL(build_table, IPluginV3OneBuild, configurePlugin, zero);
  FILL(build_table, IPluginV3OneBuild, getOutputDataTypes, output_types);
  FILL(build_table, IPluginV3OneBuild, getOutputShapes, output_shapes);
  FILL(build_table, IPluginV3OneBuild, supportsFormatCombination, supports);
  FILL(build_table, IPluginV3OneBuild, getNbOutputs, one);
  FILL(build_table, IPluginV3OneBuild, getWorkspaceSize, workspace_size);
  FILL(build_table, IPluginV3OneBuild, getValidTactics, zero);
  FILL(build_table, IPluginV3OneBuild, getNbTactics, zero);
  FILL(build_table, IPluginV3OneBuild, getTimingCacheID, zero);
  FILL(build_table, IPluginV3OneBuild, getFormatCombinationLimit, format_limit);
  FILL(build_table, IPluginV3OneBuild, getMetadataString, zero);

  CLASS(runtime_table, IPluginV3OneRuntime, "N8nvinfer15v_1_019IPluginV3OneRuntimeE", any_capability, runtime_info, nothing);
  FILL(runtime_table, IPluginV3OneRuntime, setTactic, zero);
  FILL(runtime_table, IPluginV3OneRuntime, onShapeChange, zero);
  FILL(runtime_table, IPluginV3OneRuntime, enqueue, enqueue);
  FILL(runtime_table, IPluginV3OneRuntime, attachToContext, attach);
  FILL(runtime_table, IPluginV3OneRuntime, getFieldsToSerialize, to_serialize);

  CLASS(creator_table, IPluginCreatorV3One, "N8nvinfer15v_1_019IPluginCreatorV3OneE", any_creator, creator_info, nothing);
  FILL(creator_table, IPluginCreatorV3One, createPlugin, create);
  FILL(creator_table, IPluginCreatorV3One, getFieldNames, field_names);
  FILL(creator_table, IPluginCreatorV3One, getPluginName, plugin_name);
  FILL(creator_table, IPluginCreatorV3One, getPluginVersion, plugin_version);
  FILL(creator_table, IPluginCreatorV3One, getPluginNamespace, empty);

  static const Function *creator = creator_table.slots;
  return &creator;
}

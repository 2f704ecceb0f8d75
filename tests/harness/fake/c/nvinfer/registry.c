// Plugin registries: the global one, and one for each builder and runtime. Only layer_plugin.c runs a creator.
#include "nvinfer.h"
#include <dlfcn.h>

enum { MAX_CREATORS = 256 };

struct Registry {
  Object o;
  void *creators[MAX_CREATORS], *libraries[MAX_CREATORS], *listed[2 * MAX_CREATORS];
  int count;
  bool search_parent;
};

typedef struct {
  Object o;
  const char *name;
} Creator;

static Registry global = {.o = {.vtable = vtable_IPluginRegistry, .t = {.kind = "plugin registry", .live = true}}};
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void unlock(UNUSED int *held) { pthread_mutex_unlock(&lock); }
#define LOCK() __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&lock)

Registry *registry_new(Object *owner) {
  Registry *r = NEW(Registry, IPluginRegistry, NULL, owner, NULL);
  r->search_parent = true;
  return r;
}

EXPORT void *getPluginRegistry(void) { return &global; }
EXPORT void *getBuilderPluginRegistry(UNUSED int capability) { return &global; }

static bool is_v3(UNUSED void *creator) {
#if LINE8
  return false;
#elif defined _WIN32
  InterfaceInfo info;
  return strstr(VCALL(creator, IPluginCreator_getInterfaceInfo, InterfaceInfo *, InterfaceInfo *)(creator, &info)->kind, "V3") != NULL;
#else
  return strstr(VCALL(creator, IPluginCreator_getInterfaceInfo, InterfaceInfo)(creator).kind, "V3") != NULL;
#endif
}

#if LINE8
#define ASK(creator, method) VCALL(creator, IPluginCreator_##method, const char *)(creator)
#else
#define ASK(creator, method) (is_v3(creator) ? VCALL(creator, IPluginCreatorV3One_##method, const char *) : VCALL(creator, IPluginCreator_##method, const char *))(creator)
#endif

static void *find(Registry *r, const char *name, const char *version, const char *space, bool parent) {
  LOCK();
  for (int i = 0; i < r->count; i++) {
    void *c = r->creators[i];
    if (!strcmp(ASK(c, getPluginName), name) && !strcmp(ASK(c, getPluginVersion), version) && !strcmp(ASK(c, getPluginNamespace), space ? space : "")) return c;
  }
  return parent && r->search_parent ? find(&global, name, version, space, false) : NULL;
}

void *registry_find(Registry *r, const char *name) { return find(r, name, "1", "", true); }
bool registry_has(Registry *r, const char *name) { return registry_find(r, name) != NULL; }

static bool add(Registry *r, void *creator, void *library) {
  LOCK();
  const char *name = ASK(creator, getPluginName);
  REQUIRE(r, r->count < MAX_CREATORS && !find(r, name, ASK(creator, getPluginVersion), ASK(creator, getPluginNamespace), false), false,
          "Cannot register plugin creator %s: it exists already", name);
  r->libraries[r->count] = library;
  r->creators[r->count++] = creator;
  return true;
}

static bool drop(Registry *r, const void *creator_or_library) {
  LOCK();
  int before = r->count;
  r->count = 0;
  for (int i = 0; i < before; i++) {
    if (r->creators[i] == creator_or_library || r->libraries[i] == creator_or_library) continue;
    r->libraries[r->count] = r->libraries[i];
    r->creators[r->count++] = r->creators[i];
  }
  return r->count < before;
}

static void **list(Registry *r, int32_t *count, bool v3, bool parent) {
  LOCK();
  *count = 0;
  for (Registry *from = r; from; from = parent && from->search_parent ? &global : NULL)
    for (int i = 0; i < from->count; i++)
      if (v3 || !is_v3(from->creators[i])) r->listed[(*count)++] = from->creators[i];
  return r->listed;
}

EXPORT bool fake_register_stock_plugins(void) {
  static const char *const names[] = {"EfficientNMS_TRT", "InstanceNormalization_TRT", "ROIAlign_TRT", "BatchedNMS_TRT"};
  LOCK();
  for (int i = 0; i < (WEAKLY_TYPED_LINE ? 4 : 3); i++) {
    if (registry_has(&global, names[i])) continue;
    Creator *c = NEW(Creator, IPluginCreator, NULL, NULL, NULL);
    c->name = names[i];
    add(&global, c, NULL);
  }
  return true;
}

static const struct { int32_t count; void *fields; } no_fields;

GETTER(IPluginCreator_getPluginName, Creator, const char *, self->name)
GETTER(IPluginCreator_getPluginVersion, Creator, const char *, "1")
GETTER(IPluginCreator_getPluginNamespace, Creator, const char *, "")
GETTER(IPluginCreator_getFieldNames, Creator, const void *, &no_fields)
GETTER(IPluginCreator_getAPILanguage, Creator, int, 0)
GETTER(IPluginCreator_getInterfaceInfo, Creator, InterfaceInfo, ((InterfaceInfo){"PLUGIN CREATOR_V1", 1, 0}))

RECORDER(IPluginRegistry)
GETTER(IPluginRegistry_isParentSearchEnabled, Registry, bool, self->search_parent)
void IPluginRegistry_setParentSearchEnabled(Registry *self, bool on) { ENTER(self); self->search_parent = on && self != &global; }
bool IPluginRegistry_registerCreator(Registry *self, void *creator) { ENTER(self, false); return add(self, creator, NULL); }
bool IPluginRegistry_registerCreator_2(Registry *self, void *creator) { return IPluginRegistry_registerCreator(self, creator); }
bool IPluginRegistry_deregisterCreator(Registry *self, void *creator) { ENTER(self, false); return drop(self, creator); }
bool IPluginRegistry_deregisterCreator_2(Registry *self, void *creator) { return IPluginRegistry_deregisterCreator(self, creator); }
void **IPluginRegistry_getPluginCreatorList(Registry *self, int32_t *count) { ENTER(self, NULL); return list(self, count, false, false); }
void **IPluginRegistry_getAllCreators(Registry *self, int32_t *count) { ENTER(self, NULL); return list(self, count, true, false); }
void **IPluginRegistry_getAllCreatorsRecursive(Registry *self, int32_t *count) { ENTER(self, NULL); return list(self, count, true, true); }

void *IPluginRegistry_getCreator(Registry *self, const char *name, const char *version, const char *space) {
  ENTER(self, NULL);
  return find(self, name, version, space, true);
}

void *IPluginRegistry_getPluginCreator(Registry *self, const char *name, const char *version, const char *space) {
  ENTER(self, NULL);
  void *creator = find(self, name, version, space, true);
  return creator && !is_v3(creator) ? creator : NULL;
}

void *ILoggerFinder_findLogger(UNUSED void *self) { return last_logger; }

void *IPluginRegistry_loadLibrary(Registry *self, const char *path) {
  static const Function *finder = vtable_ILoggerFinder;
  ENTER(self, NULL);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(self, library, NULL, "Unable to open library: %s", dlerror());
  void (*set_finder)(void *) = dlsym(library, "setLoggerFinder");
  void **(*creators)(int32_t *) = LINE8 ? NULL : dlsym(library, "getCreators");
  if (!creators && WEAKLY_TYPED_LINE) creators = dlsym(library, "getPluginCreators");
  REQUIRE(self, set_finder && creators, NULL, "%s does not export setLoggerFinder and %s", path, LINE8 ? "getPluginCreators" : "getCreators");
  set_finder(&finder);
  int32_t count = 0;
  void **all = creators(&count);
  for (int i = 0; i < count; i++)
    if (!add(self, all[i], library)) return NULL;
  return library;
}

void IPluginRegistry_deregisterLibrary(Registry *self, void *library) {
  ENTER(self);
  if (library) drop(self, library);
}

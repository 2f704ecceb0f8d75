// The plugin's work, and how TensorRT comes to know it.
#include "plugin.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void *need(const char *library, int mode, const char *name) {
  void *handle = dlopen(library, RTLD_NOW | mode), *symbol = handle ? dlsym(handle, name) : NULL;
  if (!symbol) fprintf(stderr, "plugin " NAME ": cannot find %s in %s\n", name, library);
  return symbol;
}

#ifdef _WIN32
// MSVC's type information, whose parts refer to each other by offsets from the start of the whole.
typedef struct {
  uint32_t unused;
  struct { uint32_t signature, offset, constructor_offset, type, hierarchy, self; } locator;
  struct { uint32_t signature, attributes, count, array; } hierarchy;
  uint32_t array[8];
  struct { uint32_t type, contained; int32_t member, virtual_table, virtual_offset; uint32_t attributes; } bases[8];
  struct { void *vtable, *spare; char name[96]; } types[8];
} Hierarchy;

// append_parts turns the "1a1b" of an Itanium name into "b@a@".
static void append_parts(char *to, const char *from) {
  char *part;
  size_t length = strtoul(from, &part, 10);
  if (!length) return;
  append_parts(to, part + length);
  strcat(strncat(to, part, length), "@");
}

void *describe(TypeInfo *type) {
  Hierarchy *h = calloc(1, sizeof *h);
#define OFFSET(field) (uint32_t)((char *)&h->field - (char *)h)
  uint32_t n = 0;
  for (TypeInfo *t = type; t; t = t->base, n++) {
    append_parts(strcpy(h->types[n].name, ".?AV"), t->name + (t->name[0] == 'N'));
    strcat(h->types[n].name, "@");
    h->bases[n].type = OFFSET(types[n]), h->bases[n].virtual_table = -1, h->array[n] = OFFSET(bases[n]);
    for (uint32_t i = 0; i < n; i++) h->bases[i].contained++;
  }
  h->hierarchy.count = n, h->hierarchy.array = OFFSET(array);
  h->locator.signature = 1, h->locator.type = OFFSET(types), h->locator.hierarchy = OFFSET(hierarchy), h->locator.self = OFFSET(locator);
  return &h->locator;
}
#else
void *describe(TypeInfo *type) {
  // Whatever calls dynamic_cast has loaded libstdc++.
  void *cxx = dlopen("libstdc++.so.6", RTLD_NOW | RTLD_NOLOAD);
  for (TypeInfo *t = type; cxx && t; t = t->base) {
    void **table = dlsym(cxx, t->base ? "_ZTVN10__cxxabiv120__si_class_type_infoE" : "_ZTVN10__cxxabiv117__class_type_infoE");
    t->vtable = table + 2;
  }
  return type;
}
#endif

void nothing(void) {}
intptr_t zero(void) { return 0; }
intptr_t one(void) { return 1; }
const char *plugin_name(void) { return NAME; }
const char *plugin_version(void) { return "1"; }
const char *empty(void) { return ""; }

const Fields *field_names(void) {
  static const Field field = {"workspace", NULL, ENUM_PluginFieldType_kINT32, 1};
  static const Fields fields = {1, &field};
  return &fields;
}

int64_t workspace_field(const Fields *fields) {
  for (int i = 0; fields && i < fields->count; i++) {
    const Field *f = &fields->fields[i];
    if (strcmp(f->name, "workspace")) continue;
    int32_t narrow;
    if (f->data && f->type == ENUM_PluginFieldType_kINT32) return memcpy(&narrow, f->data, sizeof narrow), narrow;
#ifdef ENUM_PluginFieldType_kINT64
    int64_t wide;
    if (f->data && f->type == ENUM_PluginFieldType_kINT64) return memcpy(&wide, f->data, sizeof wide), wide;
#endif
    return -1;
  }
  return 0;
}

bool linear_float(const TensorDesc *desc) { return desc->type == ENUM_DataType_kFLOAT && desc->format == ENUM_TensorFormat_kLINEAR; }

static int (*copy)(void *to, const void *from, size_t size, int kind, void *stream);
static int (*fill)(void *to, int value, size_t size, void *stream);

// CUDA is looked for only when there is work, since RTX builds without it.
static void find_cuda(void) {
  copy = need(CUDART_PATH, 0, "cudaMemcpyAsync");
  fill = need(CUDART_PATH, 0, "cudaMemsetAsync");
}

int32_t swap_halves(const TensorDesc *desc, const void *input, void *output, void *workspace, int64_t workspace_size, void *stream) {
  enum { ANY_DIRECTION = 4 };
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_cuda);
  if (!copy || !fill) return -1;
  size_t count = 1;
  for (int i = 0; i < desc->dims.rank; i++) count *= (size_t)desc->dims.d[i];
  size_t head = count / 2 * sizeof(float), tail = count * sizeof(float) - head;
  // The workspace is written so that too small a one spoils a result or faults.
  int code = workspace_size ? fill(workspace, 0xff, (size_t)workspace_size, stream) : 0;
  if (!code && tail) code = copy(output, (const char *)input + head, tail, ANY_DIRECTION, stream);
  if (!code && head) code = copy((char *)output + tail, input, head, ANY_DIRECTION, stream);
  return code;
}

static void *creator;

#if EXPORTED
EXPORT void setLoggerFinder(void *finder) { (void)finder; }

#if TRT_MAJOR == 8
#define getCreators getPluginCreators
#endif
EXPORT void **getCreators(int32_t *count) { return *count = 1, &creator; }
#endif

__attribute__((constructor)) static void start(void) {
  creator = new_creator();
  if (EXPORTED) return;
  // TensorRT is loaded privately, so its symbols are to be had only through its handle.
  void *(*get_registry)(void) = need(TENSORRT_PATH, RTLD_NOLOAD, "getPluginRegistry");
  Function **registry = get_registry ? get_registry() : NULL;
#ifdef SLOT_IPluginRegistry_registerCreator_2 // The first overload takes only the old kind of creator.
  enum { REGISTER = SLOT_IPluginRegistry_registerCreator_2 };
#else
  enum { REGISTER = SLOT_IPluginRegistry_registerCreator };
#endif
  if (!registry || !((bool (*)(void *, void *, const char *))(*registry)[REGISTER])(registry, creator, ""))
    fputs("plugin " NAME ": cannot register\n", stderr);
}

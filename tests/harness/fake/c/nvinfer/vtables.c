// Fills each vtable by name. A method that no file defines is a null weak symbol, and gets a stub that aborts.
#include "nvinfer.h"

static void unimplemented(const char *name) {
  fprintf(stderr, "fake TensorRT %d.%d: %s is not implemented\n", TRT_MAJOR, TRT_MINOR, name);
  abort();
}

#define DECLARE(class, method) \
  extern void class##_##method(void) __attribute__((weak, visibility("hidden"))); \
  static void no_##class##_##method(void) { unimplemented(#class "::" #method); }
#define ENTRY(class, method) {class##_##method, no_##class##_##method, SLOT_##class##_##method},
#define DEFINE(class) METHODS_##class(DECLARE) Function vtable_##class[SLOTS_##class];
CLASSES(DEFINE)

typedef struct {
  Function method, stub;
  int slot;
} Entry;

static void fill(Function *vtable, const Entry *entries, size_t count) {
  for (const Entry *e = entries; e < entries + count; e++) vtable[e->slot] = e->method ? e->method : e->stub;
}

#ifdef _WIN32
// A method of MSVC's gets the address for a struct result after the receiver, and a C function before.
#define ADAPTER(class, method) \
  static void *adapt_##class##_##method(void *self, void *result, uintptr_t a, uintptr_t b, uintptr_t c) { \
    return ((void *(*)(void *, void *, uintptr_t, uintptr_t, uintptr_t))class##_##method)(result, self, a, b, c); \
  }
#define ADAPTERS(class) STRUCT_METHODS_##class(ADAPTER)
CLASSES(ADAPTERS)
#define ADAPT(class, method) if (class##_##method) vtable_##class[SLOT_##class##_##method] = (Function)adapt_##class##_##method;
#else
#define ADAPT(class, method)
#endif

#define FILL(class) { \
    static const Entry entries[] = {METHODS_##class(ENTRY)}; \
    fill(vtable_##class, entries, sizeof entries / sizeof *entries); \
    STRUCT_METHODS_##class(ADAPT) \
  }
__attribute__((constructor)) static void fill_all(void) { CLASSES(FILL) }

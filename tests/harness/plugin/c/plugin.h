// What the two forms of the plugin share. The compiler's command line defines NAME, TENSORRT_PATH,
// CUDART_PATH and EXPORTED.
#ifndef PLUGIN_H
#define PLUGIN_H

#include "table.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

typedef void (*Function)(void);

#if TRT_DIMS_BITS == 32
typedef struct { int32_t rank, d[8]; } Dims;
#else
typedef struct { int32_t rank; int64_t d[8]; } Dims;
#endif

typedef struct { int32_t rank; const void *d[8]; } DimsExprs;
typedef struct { Dims dims; int32_t type, format; float scale; } TensorDesc;
typedef struct { const char *name; const void *data; int32_t type, length; } Field;
typedef struct { int32_t count; const Field *fields; } Fields;

// A class in the Itanium C++ ABI's run-time type information, with at most one base.
typedef struct TypeInfo {
  const void *vtable;
  const char *name;
  struct TypeInfo *base;
} TypeInfo;

// An object points at the slots of its class's vtable.
#define VTABLE(class) struct { intptr_t offset_to_top; void *type; Function slots[SLOTS_##class]; }
#define FILL(table, class, method, function) ((table).slots[SLOT_##class##_##method] = (Function)(function))

// STRUCT_METHOD defines a method that ends in RETURN of a struct. MSVC passes the address for that after the receiver.
#ifdef _WIN32
#define STRUCT_METHOD(Result, name, ...) static Result *name(void *self, Result *result, ##__VA_ARGS__)
#define RETURN(...) return *result = __VA_ARGS__, result
#else
#define STRUCT_METHOD(Result, name, ...) static Result name(void *self, ##__VA_ARGS__)
#define RETURN(...) return __VA_ARGS__
#endif

// describe completes a chain of types, so that dynamic_cast works on our objects, and returns what goes before a vtable.
void *describe(TypeInfo *type);

// Methods that ignore their arguments.
void nothing(void);
intptr_t zero(void);
intptr_t one(void);
const char *plugin_name(void);
const char *plugin_version(void);
const char *empty(void);
const Fields *field_names(void);

// workspace_field gives the attribute's value, 0 if it is absent and -1 if it is malformed.
int64_t workspace_field(const Fields *fields);
bool linear_float(const TensorDesc *desc);
// swap_halves queues the plugin's work, and returns 0 or CUDA's error.
int32_t swap_halves(const TensorDesc *desc, const void *input, void *output, void *workspace, int64_t workspace_size, void *stream);

// new_creator is called once.
void *new_creator(void);

#endif

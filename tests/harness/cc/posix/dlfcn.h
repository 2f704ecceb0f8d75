// Loading by a path in the ANSI code page, as TensorRT does on Windows.
#pragma once

enum { RTLD_NOW = 0, RTLD_LOCAL = 0, RTLD_NOLOAD };
typedef struct { char dli_fname[1024]; } Dl_info;

void *LoadLibraryA(const char *), *GetModuleHandleA(const char *), *GetProcAddress(void *, const char *);
int GetModuleHandleExA(uint32_t, const void *, void **);
uint32_t GetModuleFileNameA(void *, char *, uint32_t);

static inline void *dlopen(const char *path, int mode) { return mode == RTLD_NOLOAD ? GetModuleHandleA(path) : LoadLibraryA(path); }
#define dlsym GetProcAddress
#define dlerror() "LoadLibrary failed"

static inline int dladdr(const void *address, Dl_info *info) {
  enum { FROM_ADDRESS = 4 };
  void *module;
  return GetModuleHandleExA(FROM_ADDRESS, address, &module) && GetModuleFileNameA(module, info->dli_fname, sizeof info->dli_fname);
}

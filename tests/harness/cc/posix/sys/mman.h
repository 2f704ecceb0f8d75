// Anonymous memory, and taking away the access to it.
#pragma once

enum { PROT_NONE, PROT_READ, PROT_WRITE, MAP_PRIVATE = 0, MAP_ANONYMOUS = 0, MAP_NORESERVE = 0, MAP_FIXED = 0 };
#define MAP_FAILED NULL

void *VirtualAlloc(void *, size_t, uint32_t, uint32_t);
int VirtualFree(void *, size_t, uint32_t);

static inline void *map_memory(void *at, size_t size) {
  enum { COMMIT_AND_RESERVE = 0x3000, DECOMMIT = 0x4000, READ_WRITE = 4 };
  if (at) return VirtualFree(at, 0, DECOMMIT) ? at : NULL;
  return VirtualAlloc(NULL, size, COMMIT_AND_RESERVE, READ_WRITE);
}

#define mmap(at, size, protection, flags, file, offset) map_memory(at, size)
#define munmap(at, size) VirtualFree(at, 0, 0x8000)

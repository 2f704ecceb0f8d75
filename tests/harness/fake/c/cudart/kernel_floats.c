// The twin of findFloatsPTX in internal/execute.
#include "kernel.h"
#include <string.h>

FAKE_KERNEL(find_floats) {
  uint64_t first = (uint64_t)fk_block_index.x * fk_block_size.x, width = ARGUMENT(uint64_t, 2), infinity = ARGUMENT(uint64_t, 3);
  for (uint64_t i = first; i < first + fk_block_size.x && i < ARGUMENT(uint64_t, 1); i++) {
    uint64_t x = 0;
    memcpy((char *)&x + 8 - width, fk_at(ARGUMENT(uint64_t, 0) + width * i, width), width);
    uint64_t size = x << 1 >> 1, limit = ARGUMENT(uint64_t, 5);
    uint8_t found = size > infinity ? 1 : size >= limit ? (x == size ? 2 : 4) : size && size < ARGUMENT(uint64_t, 4) ? 8 : 0;
    if (found & ARGUMENT(uint64_t, 6)) AT(uint8_t, ARGUMENT(uint64_t, 7)) = found;
  }
}

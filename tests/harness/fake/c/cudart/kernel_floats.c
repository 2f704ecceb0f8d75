// The kernel that scans a session's inputs, compiled as C. A block's threads take turns.
#include "kernel.h"

#define KERNEL(name) static void name(Scan scan, Dim3 threadIdx)
#define blockIdx fk_block_index
#define blockDim fk_block_size

#include "floats.cu"

FAKE_KERNEL(find_floats) {
  for (Dim3 thread = {0}; thread.x < blockDim.x; thread.x++) find_floats(ARGUMENT(Scan, 0), thread);
}

// The kernel with which a session scans a float input that is on the GPU. Its twin in Go is Check.FindFloats, in internal/program.
// Like vision.cu, this file is also plain C for the tests' fake GPU.

#ifdef __CUDACC__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define KERNEL(name) extern "C" __global__ void name(Scan scan)
#define AT(type, address) (*(type *)(address))
#endif

enum { NOT_A_NUMBER = 1, PLUS_INF = 2, MINUS_INF = 4, SUBNORMAL = 8 };

typedef struct {
  uint64_t data, count, width;      // width is an element's bytes
  uint64_t infinity, normal, limit; // magnitudes, at the top of a word
  uint64_t wanted, found;           // a set of classes, and the address of a byte
} Scan;

// find_floats has a thread for each element. It stores the class of one that is wanted in found.
KERNEL(find_floats) {
  uint64_t i = (uint64_t)blockIdx.x * blockDim.x + threadIdx.x, address = scan.data + i * scan.width;
  if (i >= scan.count) return;
  uint64_t x = scan.width == 2 ? AT(const uint16_t, address) : scan.width == 4 ? AT(const uint32_t, address) : AT(const uint64_t, address);
  x <<= 64 - 8 * scan.width;
  uint64_t size = x << 1 >> 1;
  uint8_t found = 0;
  if (size > scan.infinity) found = NOT_A_NUMBER;
  else if (size >= scan.limit) found = x == size ? PLUS_INF : MINUS_INF;
  else if (size && size < scan.normal) found = SUBNORMAL;
  if (found & scan.wanted) AT(uint8_t, scan.found) = found;
}

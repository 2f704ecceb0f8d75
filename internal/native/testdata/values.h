// The types of the C++ classes that cxx_test.go writes from the tables, and a record of the values that cross.
// It uses no C library, since there is none for MSVC's ABI without Visual Studio.
#include <stdint.h>

#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
extern "C" {
int _fltused;
int _DllMainCRTStartup() { return 1; }
void *memcpy(void *to, void const *from, size_t n) {
  while (n--) ((char volatile *)to)[n] = ((char const *)from)[n];
  return to;
}
void *memset(void *to, int value, size_t n) {
  while (n--) ((char volatile *)to)[n] = (char)value;
  return to;
}
}
#else
#define EXPORT extern "C"
#endif

struct Dims { int32_t rank; DIM d[8]; };
struct DimsExprs { int32_t rank; void const *d[8]; };
struct Weights { int32_t type; void const *values; int64_t count; };
struct Info { char const *kind; int32_t major, minor; };

static char seen[1024], *end;

static void put(char c) { *end++ = c, *end = 0; }

static void print(long long value) {
  if (value < 0) put('-'), value = -value;
  if (value > 9) print(value / 10);
  put('0' + value % 10);
}

template <class T> static void note(T value) { print((long long)value), put(' '); }

static void note(float value) {
  if (value < 0) put('-'), value = -value;
  print((long long)value);
  if ((value -= (int)value)) put('.');
  for (int i = 0; i < 6 && value; i++, value -= (int)value) put('0' + (int)(value *= 10));
  put(' ');
}

static void note(char const *value) {
  while (*value) put(*value++);
  put(' ');
}

static void note(Info value) { note(value.kind); }
static void note(Weights value) { note(value.type), note(value.values), note(value.count); }
static void note(Dims value) { for (int i = 0; i < value.rank; i++) note(value.d[i]); }
static void note(DimsExprs value) { for (int i = 0; i < value.rank; i++) note(value.d[i]); }

template <class... T> static void record(T... values) {
  *(end = seen) = 0;
  (note(values), ...);
}

EXPORT char const *recorded() { return seen; }

// What the tests' C code uses of POSIX and Windows lacks. Windows' functions are declared by hand, since
// windows.h defines many of the names that the fakes do.
#pragma once
#if __has_include(<stdio.h>) // not with -nostdlib
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#define __USE_MINGW_ANSI_STDIO 1
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int QueryPerformanceCounter(int64_t *), QueryPerformanceFrequency(int64_t *);
void Sleep(uint32_t);
uint32_t GetTempPathW(uint32_t, wchar_t *), GetTempFileNameW(const wchar_t *, const wchar_t *, uint32_t, wchar_t *);

static inline char *copy_at_most(const char *s, size_t n) {
  n = strnlen(s, n);
  return memcpy(calloc(1, n + 1), s, n);
}

static inline void *find_bytes(const void *in, size_t size, const void *what, size_t n) {
  for (const char *p = in; p + n <= (const char *)in + size; p++)
    if (!memcmp(p, what, n)) return (void *)p;
  return NULL;
}

static inline int monotonic_time(struct timespec *t) {
  int64_t ticks, rate;
  QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
  *t = (struct timespec){ticks / rate, (long)(ticks % rate * 1000000000 / rate)};
  return 0;
}

static inline int sleep_for(const struct timespec *t) { return Sleep((uint32_t)(t->tv_sec * 1000 + (t->tv_nsec + 999999) / 1000000)), 0; }

// A memory stream is a temporary file that is read back as it is closed. A thread has one at a time.
static _Thread_local struct { FILE *file; char **text; size_t *size; } memory_stream;

static inline FILE *open_memstream(char **text, size_t *size) {
  memory_stream.text = text, memory_stream.size = size;
  wchar_t dir[261], path[261];
  if (!GetTempPathW(261, dir) || !GetTempFileNameW(dir, L"mem", 0, path)) abort();
  return memory_stream.file = _wfopen(path, L"w+bTD");
}

static inline int close_stream(FILE *f) {
  if (f == memory_stream.file) {
    size_t size = *memory_stream.size = (size_t)ftell(f);
    rewind(f);
    if (fread(*memory_stream.text = calloc(1, size + 1), 1, size, f) != size) abort();
    memory_stream.file = NULL;
  }
  return fclose(f);
}

// The C runtime's long double is a double, and the compiler's is not.
#define rintl(x) rint((double)(x))
#define powl(x, y) pow((double)(x), (double)(y))
static inline long double fmin_long(long double a, long double b) { return a < b || b != b ? a : b; }
static inline long double fmax_long(long double a, long double b) { return a > b || b != b ? a : b; }
#define fminl fmin_long
#define fmaxl fmax_long

#define fclose close_stream
#define strndup copy_at_most
#define memmem find_bytes
#define clock_gettime(clock, t) monotonic_time(t)
#define nanosleep(t, left) sleep_for(t)
#endif

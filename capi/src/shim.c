// The native half of puretrt. It knows no TensorRT layout and needs no header
// and no libc: Go looks up every function and assembles every vtable, and this
// file does only what Go cannot do through purego:
//
//   - select the CUDA device and make a call on the same thread,
//   - pass and return structs and floats as the platform's C ABI says,
//   - run a whole inference in one trip from Go,
//   - turn C++ virtual calls into calls of one Go callback.
//
// Each struct has a twin in internal/native, which must change with it.

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef __UINT64_TYPE__ W; // an integer or a pointer
typedef __INT32_TYPE__ I32;
typedef __INT64_TYPE__ I64;

typedef struct { I32 rank; I32 d[8]; } Dims32;
typedef struct { I32 rank; I64 d[8]; } Dims64;
typedef struct { W kind; I32 major, minor; } Info;

// Calls from Go

// How a function returns its result.
enum { RETURN_WORD, RETURN_FLOAT, RETURN_INFO, RETURN_IN_MEMORY };

// Every function is called as one of 24 words and 4 floats. The words fill the
// integer registers and then the stack, and the floats have registers of their own.
// So Go can place any arguments, structs too, and the callee ignores the rest.
typedef struct {
  I32 (*set_device)(I32); // null when the call needs no device
  I64 device;
  I64 log_level; // the most verbose severity that Go wants during this call
  W fn, returns;
  W arg[24];
  float real[4];
  union { W word; float real; } result;
  union { Dims64 memory; Info info; } returned; // Dims64 is the largest struct that is returned
} Call;

// The innermost call on this thread. A callback hands it back to Go, which is
// how a log line finds the operation that caused it.
static _Thread_local Call *current;

#define EIGHT(a) (a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5], (a)[6], (a)[7]

#ifdef _WIN32
// What a C runtime would supply: the directory of thread-local storage, and an entry point.
unsigned _tls_index;
__attribute__((section(".tls"))) char _tls_start;
__attribute__((section(".tls$ZZZ"))) char _tls_end;
__attribute__((used)) const struct { void *start, *end, *index, *callbacks; unsigned zero_fill, flags; } _tls_used = {
    &_tls_start, &_tls_end, &_tls_index, 0, 0, 0};
int DllMainCRTStartup(void) { return 1; }

// Windows gives each of the first four arguments an integer and a float register, by position, and
// a variadic call puts a double in both. So Go places floats as words, and a struct's hidden pointer too.
#define BOTH(word) __builtin_bit_cast(double, word)
#define CALL(Result, c) \
  ((Result(*)(W, ...))c->fn)(c->arg[0], BOTH(c->arg[1]), BOTH(c->arg[2]), BOTH(c->arg[3]), \
                             c->arg[4], c->arg[5], c->arg[6], c->arg[7], EIGHT(c->arg + 8), EIGHT(c->arg + 16))

static void invoke(Call *c) {
  if (c->returns == RETURN_FLOAT) c->result.real = CALL(float, c);
  else c->result.word = CALL(W, c);
}
#else
#define EIGHT_WORDS W, W, W, W, W, W, W, W
#define CALL(Result, c) \
  ((Result(*)(EIGHT_WORDS, EIGHT_WORDS, EIGHT_WORDS, float, float, float, float))c->fn)( \
      EIGHT(c->arg), EIGHT(c->arg + 8), EIGHT(c->arg + 16), c->real[0], c->real[1], c->real[2], c->real[3])

static void invoke(Call *c) {
  switch (c->returns) {
  case RETURN_FLOAT: c->result.real = CALL(float, c); break;
  case RETURN_INFO: c->returned.info = CALL(Info, c); break;
  case RETURN_IN_MEMORY: c->returned.memory = CALL(Dims64, c); break;
  default: c->result.word = CALL(W, c);
  }
}
#endif

// Makes one call. It returns cudaSetDevice's status, and calls nothing if that is not 0.
EXPORT I32 pt_call(Call *c) {
  I32 status = c->set_device ? c->set_device((I32)c->device) : 0;
  if (status) return status;
  Call *outer = current;
  current = c;
  invoke(c);
  current = outer;
  return 0;
}

typedef struct {
  W (*fn)(W, W, W, W, W);
  W returns_bool; // else a CUDA status
  W arg[5];
} Step;

// Runs steps until one fails. It returns 0, a CUDA status, or -1 for a step that returned false.
EXPORT I32 pt_steps(const Step *s, W count) {
  for (; count; count--, s++) {
    W result = s->fn(s->arg[0], s->arg[1], s->arg[2], s->arg[3], s->arg[4]);
    I32 status = s->returns_bool ? ((unsigned char)result ? 0 : -1) : (I32)result;
    if (status) return status;
  }
  return 0;
}

// Waits for the GPU to raise a flag in mapped memory, and lowers it again. Work
// that faults never raises it, so after a while the stream is asked instead.
EXPORT I32 pt_await(I32 *flag, W spins, I32 (*synchronize)(W), W stream) {
  while (spins && !__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {
    spins--;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
  }
  I32 status = spins ? 0 : synchronize(stream);
  __atomic_store_n(flag, 0, __ATOMIC_RELEASE);
  return status;
}

// Calls into Go

typedef struct {
  W handle, thunk;
  Call *call; // null on one of TensorRT's own threads
  W arg[10];  // as many as IPluginV2Ext::configurePlugin has
  float real;
  W result;
  Dims64 returned;
} Event;

// A C++ object whose methods are written in Go.
typedef struct {
  W vtable;
  void (*go)(Event *);
  W handle;
  Info info;
} Object;

// A vtable holds thunks, which tell Go their number. One that takes fewer arguments
// than these passes on leftovers from registers and the stack, which Go never reads.
#define AFTER_RECEIVER W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, float real
#define PARAMETERS Object *o, AFTER_RECEIVER
#define ARGUMENTS o, a, b, c, d, e, f, g, h, i, j, real

// Thunks below WIDE return a word. The next two return 64-bit Dims or DimsExprs, which are laid out alike.
enum { WIDE = 32, NARROW = WIDE + 2, LOG, INTERFACE_INFO, WORD_AND_FLOAT };
enum { WARNING = 2 };

__attribute__((noinline)) static W send(W thunk, Dims64 *returned, PARAMETERS) {
  Event event = {o->handle, thunk, current, {a, b, c, d, e, f, g, h, i, j}, real, 0, {0}};
  o->go(&event);
  if (returned) *returned = event.returned;
  return event.result;
}

#define EACH_NUMBER(X) \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) \
  X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define WORD_THUNK(n) static W thunk##n(PARAMETERS) { return send(n, 0, ARGUMENTS); }
EACH_NUMBER(WORD_THUNK)

// Under MSVC, a method that returns a struct takes its address after the receiver, and returns that.
#ifdef _WIN32
#define STRUCT_THUNK(Result, name, ...) static Result *name(Object *o, Result *out, ##__VA_ARGS__)
#define RETURN(value) return *out = value, out
#else
#define STRUCT_THUNK(Result, name, ...) static Result name(Object *o, ##__VA_ARGS__)
#define RETURN(value) return value
#endif

#define WIDE_THUNK(n) STRUCT_THUNK(Dims64, thunk##n, AFTER_RECEIVER) { Dims64 wide; send(n, &wide, ARGUMENTS); RETURN(wide); }
WIDE_THUNK(32)
WIDE_THUNK(33)

STRUCT_THUNK(Dims32, narrow_dims, AFTER_RECEIVER) {
  Dims64 wide;
  send(NARROW, &wide, ARGUMENTS);
  Dims32 narrow = {wide.rank, {0}};
  for (int k = 0; k < 8; k++) narrow.d[k] = (I32)wide.d[k];
  RETURN(narrow);
}

// A build logs tens of thousands of verbose lines, so unwanted ones stop here.
static void log_line(PARAMETERS) {
  if ((I32)a <= (current ? current->log_level : WARNING)) send(LOG, 0, ARGUMENTS);
}

STRUCT_THUNK(Info, interface_info) { RETURN(o->info); }

#ifdef _WIN32
// A float's register goes by its position there. IProfiler::reportLayerTime is the one callback with a float.
static W word_and_float(Object *o, W a, float real) { return send(WORD_AND_FLOAT, 0, o, a, 0, 0, 0, 0, 0, 0, 0, 0, 0, real); }
#endif

#define LIST(n) (void (*)(void)) thunk##n,
EXPORT void (*const pt_thunks[])(void) = {
    EACH_NUMBER(LIST) LIST(32) LIST(33)
    [NARROW] = (void (*)(void))narrow_dims,
    [LOG] = (void (*)(void))log_line,
    [INTERFACE_INFO] = (void (*)(void))interface_info,
#ifdef _WIN32
    [WORD_AND_FLOAT] = (void (*)(void))word_and_float,
#endif
};

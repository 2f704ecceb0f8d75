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

#define EXPORT __attribute__((visibility("default")))

typedef __UINT64_TYPE__ W; // an integer or a pointer
typedef __INT32_TYPE__ I32;
typedef __INT64_TYPE__ I64;

typedef struct { I32 rank; I32 d[8]; } Dims32;
typedef struct { I32 rank; I64 d[8]; } Dims64;
typedef struct { I32 type; W values; I64 count; } Weights;
typedef struct { W kind; I32 major, minor; } Info;

// Calls from Go

// How a function takes and returns what is not a word.
enum {
  WORDS,
  RETURN_DIMS32,
  RETURN_DIMS64,
  RETURN_WEIGHTS,
  RETURN_INFO,
  RETURN_FLOAT,
  PASS_DIMS32,  // after three words
  PASS_WEIGHTS, // after two words
  PASS_FLOATS,  // two, after one word
};

typedef union { W word; float real; } Value;

typedef struct {
  I32 (*set_device)(I32); // null when the call needs no device
  I64 device;
  I64 log_level; // the most verbose severity that Go wants during this call
  W fn, form;
  Value arg[8], result;
  union { Dims32 dims32; Dims64 dims64; Weights weights; Info info; } big;
} Call;

// The innermost call on this thread. A callback hands it back to Go, which is
// how a log line finds the operation that caused it.
static _Thread_local Call *current;

static void invoke(Call *c) {
  W a = c->arg[0].word, b = c->arg[1].word, x = c->arg[2].word, y = c->arg[3].word;
  switch (c->form) {
  case RETURN_DIMS32: c->big.dims32 = ((Dims32(*)(W, W, W, W))c->fn)(a, b, x, y); break;
  case RETURN_DIMS64: c->big.dims64 = ((Dims64(*)(W, W, W, W))c->fn)(a, b, x, y); break;
  case RETURN_WEIGHTS: c->big.weights = ((Weights(*)(W, W))c->fn)(a, b); break;
  case RETURN_INFO: c->big.info = ((Info(*)(W))c->fn)(a); break;
  case RETURN_FLOAT: c->result.real = ((float (*)(W, W))c->fn)(a, b); break;
  case PASS_DIMS32: c->result.word = ((W(*)(W, W, W, Dims32))c->fn)(a, b, x, c->big.dims32); break;
  case PASS_WEIGHTS: c->result.word = ((W(*)(W, W, Weights))c->fn)(a, b, c->big.weights); break;
  case PASS_FLOATS: c->result.word = ((W(*)(W, float, float))c->fn)(a, c->arg[1].real, c->arg[2].real); break;
  default:
    c->result.word = ((W(*)(W, W, W, W, W, W, W, W))c->fn)(a, b, x, y, c->arg[4].word, c->arg[5].word,
                                                           c->arg[6].word, c->arg[7].word);
  }
}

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
  W handle, method;
  Call *call; // null on one of TensorRT's own threads
  Value arg[5];
  W result;
} Event;

// A C++ object whose methods are written in Go.
typedef struct {
  W vtable;
  void (*go)(Event *);
  W handle;
  Info info;
} Object;

enum { NUMBERED = 16, LOG = NUMBERED, LAYER_TIME, INTERFACE_INFO };
enum { WARNING = 2 };

static W send(Object *o, W method, Value a, Value b, Value c, Value d, Value e) {
  Event event = {o->handle, method, current, {a, b, c, d, e}, 0};
  o->go(&event);
  return event.result;
}

#define V(x) (Value){.word = (x)}
#define EACH_NUMBER(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE(n) \
  static W thunk##n(Object *o, W a, W b, W c, W d, W e) { return send(o, n, V(a), V(b), V(c), V(d), V(e)); }
EACH_NUMBER(DEFINE)

// A build logs tens of thousands of verbose lines, so unwanted ones stop here.
static void log_line(Object *o, I32 severity, W text) {
  if (severity <= (current ? current->log_level : WARNING)) send(o, LOG, V((W)severity), V(text), V(0), V(0), V(0));
}

static void layer_time(Object *o, W name, float milliseconds) {
  send(o, LAYER_TIME, V(name), (Value){.real = milliseconds}, V(0), V(0), V(0));
}

static Info interface_info(Object *o) { return o->info; }

#define LIST(n) (void (*)(void)) thunk##n,
EXPORT void (*const pt_thunks[])(void) = {
    EACH_NUMBER(LIST)
    [LOG] = (void (*)(void))log_line,
    [LAYER_TIME] = (void (*)(void))layer_time,
    [INTERFACE_INFO] = (void (*)(void))interface_info,
};

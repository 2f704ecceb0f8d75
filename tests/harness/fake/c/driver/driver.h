// The fake GPU. As with NVIDIA's driver, libcudart and every TensorRT sit on one shared copy of it.
// Functions are called with fk_lock held unless they say otherwise.
#ifndef FAKE_DRIVER_H
#define FAKE_DRIVER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRINTF(at) __attribute__((format(printf, at, at + 1)))

enum {
  OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DIRECTION = 21, NO_DRIVER = 35, INVALID_DEVICE = 101,
  INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_READY = 600, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901, CAPTURE_UNJOINED = 904, CAPTURE_ISOLATION = 905, CAPTURED_EVENT = 907,
  CAPTURE_WRONG_THREAD = 908,
};
enum { MAX_DEVICES = 8 };
enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };

// state.c. These take what locks they need themselves.

typedef struct {
  char name[256];
  int major, minor;
} Device;

typedef struct {
  _Atomic int64_t devices, sticky, kernel_delay, build_delay, dla_cores, memory_limit, plan_padding, allocator_thread, io_format, reads_on_host, defers_work, integrated;
  Device device[MAX_DEVICES];
} Settings;

// Site counts the calls of one function.
typedef struct Site {
  const char *name;
  _Atomic int64_t calls;
  _Atomic bool listed;
  struct Site *next;
} Site;

// Tracked is the part of an object by which a leak is found.
typedef struct Tracked {
  const char *kind;
  int64_t serial;
  int device;
  _Atomic bool live;
  struct Tracked *prev, *next;
} Tracked;

extern Settings fk;
extern pthread_mutex_t fk_lock;
extern pthread_cond_t fk_progress;

// A DLL cannot export a thread-local variable, so a function gives them.
typedef struct { int device, capture_mode; } ThreadState;
ThreadState *fk_thread(void);
#define fk_device (fk_thread()->device)
#define fk_capture_mode (fk_thread()->capture_mode)

// COUNT counts a call of the enclosing function and gives the error that a test asked it to return.
#define COUNT() __extension__({ static Site site = {.name = __func__}; fk_count(&site); })

int fk_count(Site *site);
void fk_violation(const char *format, ...) PRINTF(1);
void fk_track(Tracked *t, const char *kind);
void fk_untrack(Tracked *t);
bool fk_usable(const char *call, const Tracked *t);
bool fk_on_device(const char *call, const Tracked *t);
int64_t fk_now(void);
void fk_sleep(int64_t ns);
void *fk_zalloc(size_t size);

// memory.c

typedef struct Block {
  Tracked t;
  uintptr_t address;
  char *bytes;
  size_t size;
  bool pinned, freeing, scratch_in_use;
  int in_flight;
  struct Block *next;
} Block;

int fk_alloc(void **out, size_t size, bool pinned, bool portable);
void fk_release(Block *b);
int fk_free(const char *call, void *p, bool pinned);
Block *fk_block(const void *p);
bool fk_is_gpu_address(const void *p);
void *fk_resolve(const char *call, const void *p, size_t size);
size_t fk_memory_used(int device);

// queue.c

// Work is one piece of a stream's work. run is called without the lock, and may be called again by a graph.
typedef struct Work {
  const char *call;
  void (*run)(struct Work *);
  void (*drop)(struct Work *);
  // queued is told when the work enters a stream, and with null when it has run.
  void (*queued)(struct Work *, void *stream);
  void *target; // Of a copy, as its caller gave it.
  int refs, nblocks;
  Block **blocks;
} Work;

typedef struct Op {
  Work *work;
  struct Op *next;
} Op;

typedef struct Graph {
  Tracked t;
  Op *head, *tail;
  int mode, error;
  bool capturing;
  pthread_t thread;
  struct Stream *origin;
} Graph;

typedef struct Stream {
  Tracked t;
  unsigned flags;
  bool is_default, unjoined;
  Op *head, *tail;
  int64_t submitted, finished;
  Graph *capture;
  pthread_cond_t wake;
  struct Stream *next;
} Stream;

// Mark is one recording of an event.
typedef struct {
  Work work;
  bool done;
  int64_t time;
} Mark;

typedef struct {
  Tracked t;
  unsigned flags;
  Mark *mark;
  Graph *capture;
  Stream *captured_on;
} Event;

extern Stream *fk_streams;

Stream *fk_stream_new(unsigned flags, bool is_default);
int fk_stream(const char *call, void *handle, Stream **out);
void *fk_work(const char *call, size_t size, void (*run)(Work *));
void fk_work_uses(Work *w, const void *p);
void fk_work_drop(Work *w);
void fk_append(Op **head, Op **tail, Work *w);
int fk_submit(Stream *s, Work *w);
void fk_wait(Stream *s);
int fk_record(Event *e, Stream *s);
int fk_invalidate(Graph *capture);
int fk_unsafe_call(void);

#endif

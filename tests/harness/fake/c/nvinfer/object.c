// What all objects share: lifetime, logging, error recording and memory.
#include "nvinfer.h"
#include <stdarg.h>
#include <sys/mman.h>

void *_Atomic last_logger;

#ifdef _WIN32
static void destructor(Public *p, unsigned flags) {
  if (flags == 1) object_destroy(p->impl);
  else fk_violation("the destructor was called with the flags %u: 1 deletes", flags);
}
static const Function public_vtable[] = {(Function)destructor};
#else
static void complete_destructor(UNUSED Public *p) { fk_violation("destructor slot 0 was called: the deleting destructor is in slot 1"); }
static void deleting_destructor(Public *p) { object_destroy(p->impl); }
static const Function public_vtable[] = {(Function)complete_destructor, (Function)deleting_destructor};
#endif

// object_new makes an object that must not outlive parent. Without a kind it belongs to its parent, and is not the caller's to destroy.
void *object_new(size_t size, const Function *vtable, const char *kind, Object *parent, void (*destroy)(void *)) {
  Object *o = fk_zalloc(size);
  *o = (Object){.vtable = vtable, .pub = {public_vtable, o, NULL}, .t = {.kind = "object", .live = true}, .destroy = destroy};
  if (kind) fk_track(&o->t, kind);
  o->t.device = -1;
  if (parent) o->logger = parent->logger;
  if (parent && kind) object_hold(o, parent);
  else o->holds[0] = parent;
  return o;
}

void object_hold(Object *o, void *other) {
  Object **free_slot = o->holds;
  while (*free_slot) free_slot++;
  if ((*free_slot = other)) (*free_slot)->holders++;
}

void object_destroy(Object *o) {
  if (!o->t.live || !o->t.serial) {
    fk_violation("destructor: the %s %s", o->t.kind, o->t.live ? "belongs to its parent" : "was already destroyed");
    return;
  }
  fk_on_device("destructor", &o->t);
  if (o->holders) fk_violation("wrong destruction order: the %s is destroyed before %d objects that need it", o->t.kind, o->holders);
  else if (o->destroy) o->destroy(o);
  callback_live(o->logger, "logger");
  set_recorder(o, NULL);
  fk_untrack(&o->t);
  for (int i = 0; i < 3 && o->holds[i]; i++) o->holds[i]->holders--;
}

bool object_enter(Object *o, const char *call, int failure) {
  Object *owner = !o->t.serial && o->holds[0] ? o->holds[0] : o;
  if (!owner->t.live) fk_violation("%s: the %s was already destroyed", call, owner->t.kind);
  else if (failure) report(o, failure, "%s: failure injected by the test", call);
  return owner->t.live && !failure;
}

bool object_on_gpu(Object *o, const char *call) {
  if (!fk_on_device(call, &o->t)) return report(o, E_EXECUTION, "%s: Cuda Runtime (invalid resource handle)", call), false;
  if (fk.sticky && o->t.device >= 0) return report(o, E_EXECUTION, "%s: Cuda Runtime (error %d)", call, (int)fk.sticky), false;
  return true;
}

Callback callback(void *object) { return (Callback){object, object ? *(Function **)object : NULL}; }

bool callback_live(Callback c, const char *what) {
  if (c.object && *c.object != c.vtable) fk_violation("wrong destruction order: the %s was freed while TensorRT still holds it", what);
  return c.object && *c.object == c.vtable;
}

void set_recorder(Object *o, void *recorder) {
  if (recorder) VCALL(recorder, IErrorRecorder_incRefCount, int)(recorder);
  if (callback_live(o->recorder, "error recorder")) VCALL(o->recorder.object, IErrorRecorder_decRefCount, int)(o->recorder.object);
  o->recorder = callback(recorder);
}

#define FORMAT(message) \
  char message[2048]; \
  va_list args; \
  va_start(args, format); \
  vsnprintf(message, sizeof message, format, args); \
  va_end(args)

void say(Object *o, int severity, const char *format, ...) {
  FORMAT(message);
  if (callback_live(o->logger, "logger")) VCALL(o->logger.object, ILogger_log, void, int, const char *)(o->logger.object, severity, message);
}

// report tells the error recorder, and the logger only if there is none.
void report(Object *o, int code, const char *format, ...) {
  FORMAT(message);
  if (!o->t.serial && !o->recorder.object && o->holds[0]) o = o->holds[0];
  if (callback_live(o->recorder, "error recorder")) VCALL(o->recorder.object, IErrorRecorder_reportError, bool, int, const char *)(o->recorder.object, code, message);
  else say(o, LOG_ERROR, "Error Code %d: %s", code, message);
}

bool is_flag(Object *o, int flag, uint64_t known) {
  if (flag >= 0 && flag < 32 && known >> flag & 1) return true;
  fk_violation("%s: %d is not a value of the enum in this release", o->t.kind, flag);
  return false;
}

void replace(char **field, const char *value) {
  char *old = *field;
  *field = value ? strdup(value) : NULL;
  free(old);
}

Dims to_dims(const Shape *s) {
  Dims d = {.rank = (int32_t)s->rank};
  for (int i = 0; i < s->rank; i++) d.d[i] = s->d[i];
  return d;
}

Shape to_shape(const Dims *d) {
  Shape s = {.rank = d->rank >= 0 && d->rank <= MAX_RANK ? d->rank : -1};
  for (int i = 0; i < s.rank; i++) s.d[i] = d->d[i];
  return s;
}

// settle waits for the default stream, which is the one that asynchronous allocator calls are given.
static void settle(void) {
  Stream *s;
  pthread_mutex_lock(&fk_lock);
  if (!fk_stream("IGpuAllocator", NULL, &s)) fk_wait(s);
  pthread_mutex_unlock(&fk_lock);
}

typedef struct { GpuMemory *m; size_t size; } Request;

static void *ask(void *p) {
  const Request *r = p;
  void *a = r->m->allocator.object;
#if !LINE8
  if (r->m->async) return VCALL(a, IGpuAllocator_allocateAsync, void *, uint64_t, uint64_t, uint32_t, void *)(a, r->size, ALIGNMENT, 0, NULL);
#endif
  return VCALL(a, IGpuAllocator_allocate, void *, uint64_t, uint64_t, uint32_t)(a, r->size, ALIGNMENT, 0);
}

bool gpu_alloc(Object *o, GpuMemory *m, Callback allocator, size_t size, bool async) {
  *m = (GpuMemory){.allocator = allocator, .async = async && !LINE8};
  void *a = allocator.object;
  if (callback_live(allocator, "allocator")) {
    Request request = {m, size};
    pthread_t thread;
    if (!fk.allocator_thread) m->p = ask(&request);
    else if (pthread_create(&thread, NULL, ask, &request) || pthread_join(thread, &m->p)) abort();
  }
  pthread_mutex_lock(&fk_lock);
  if (!a && !fk_unsafe_call()) fk_alloc(&m->p, size, false, false);
  if (m->p && fk_resolve("IGpuAllocator", m->p, size)) fk_on_device("IGpuAllocator", &fk_block(m->p)->t);
  if ((uintptr_t)m->p % ALIGNMENT) fk_violation("IGpuAllocator: %p is not aligned as asked", m->p);
  pthread_mutex_unlock(&fk_lock);
  if (!m->p) report(o, E_ALLOCATION, "OutOfMemory (Requested size was %zu bytes.)", size);
  return m->p != NULL;
}

void gpu_free(GpuMemory *m) {
  void *a = m->allocator.object;
  if (m->p && !a) {
    pthread_mutex_lock(&fk_lock);
    fk_unsafe_call();
    fk_free("destructor", m->p, false);
    pthread_mutex_unlock(&fk_lock);
  } else if (m->p && callback_live(m->allocator, "allocator")) {
#if !LINE8
    if (m->async) VCALL(a, IGpuAllocator_deallocateAsync, bool, void *, void *)(a, m->p, NULL);
#endif
    if (m->async) settle();
    else VCALL(a, IGpuAllocator_deallocate, bool, void *)(a, m->p);
  }
  m->p = NULL;
}

static void host_memory_destroy(void *p) { munmap(((HostMemory *)p)->data, ((HostMemory *)p)->size + 1); }

// host_memory is mapped, so that untouched pages cost nothing and a read after its destruction faults.
HostMemory *host_memory(size_t size) {
  HostMemory *h = NEW(HostMemory, VHostMemory, "host memory", NULL, host_memory_destroy);
  h->size = size;
  h->data = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (h->data == MAP_FAILED) abort();
  return h;
}

void *host_memory_of(const void *data, size_t size) {
  HostMemory *h = host_memory(size);
  memcpy(h->data, data, size);
  return PUBLIC(h);
}

GETTER(VHostMemory_data, HostMemory, void *, self->data)
GETTER(VHostMemory_size, HostMemory, size_t, self->size)
GETTER(VHostMemory_type, HostMemory, int, INT8)

EXPORT int32_t getInferLibVersion(void) { return TRT_MAJOR * (LINE8 ? 1000 : 10000) + TRT_MINOR * 100 + TRT_PATCH; }
EXPORT void *getLogger(void) { return last_logger; }
#if !LINE8
EXPORT int32_t getInferLibMajorVersion(void) { return TRT_MAJOR; }
EXPORT int32_t getInferLibMinorVersion(void) { return TRT_MINOR; }
EXPORT int32_t getInferLibPatchVersion(void) { return TRT_PATCH; }
EXPORT int32_t getInferLibBuildVersion(void) { return 0; }
EXPORT bool setInternalLibraryPath(const char *path) { return !COUNT() && path; }
#endif

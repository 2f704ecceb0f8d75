// Streams and events.
#include "cudart.h"

enum { EVENT_DISABLE_TIMING = 2 };

static int stream_create(Stream **out, unsigned flags) {
  return flags > 1 ? INVALID_VALUE : STORE(out, fk_stream_new(flags, false));
}

static int stream_destroy(void *handle) {
  Stream *s;
  TRY(fk_stream("cudaStreamDestroy", handle, &s));
  if (s->is_default) return INVALID_HANDLE;
  if (s->capture) {
    fk_violation("cudaStreamDestroy: the stream is still capturing");
    fk_invalidate(s->capture);
    s->capture = NULL;
  }
  fk_untrack(&s->t);
  pthread_cond_signal(&s->wake);
  return OK;
}

static int stream_done(const char *call, void *handle, bool wait) {
  Stream *s;
  TRY(fk_stream(call, handle, &s));
  if (s->capture) return fk_invalidate(s->capture);
  TRY(fk_unsafe_call());
  if (!wait) return s->head ? NOT_READY : OK;
  fk_wait(s);
  return (int)fk.sticky;
}

static int stream_flags(void *handle, unsigned *out) {
  Stream *s;
  TRY(fk_stream("cudaStreamGetFlags", handle, &s));
  return STORE(out, s->flags);
}

// stream_device may be asked from any device, since that is how a caller learns the right one.
static int stream_device(Stream *s, int *out) {
  if ((uintptr_t)s <= 2) return STORE(out, fk_device);
  return s->t.live ? STORE(out, s->t.device) : INVALID_HANDLE;
}

typedef struct {
  Work work;
  Mark *mark;
} Wait;

static void await(Mark *m) {
  while (!m->done) pthread_cond_wait(&fk_progress, &fk_lock);
}

static void run_wait(Work *w) {
  pthread_mutex_lock(&fk_lock);
  await(((Wait *)w)->mark);
  pthread_mutex_unlock(&fk_lock);
}

static void drop_wait(Work *w) { fk_work_drop(&((Wait *)w)->mark->work); }

static int stream_wait(void *handle, Event *e) {
  Stream *s;
  TRY(fk_stream("cudaStreamWaitEvent", handle, &s));
  if (handle && handle == cudart_launching) fk_violation("cudaStreamWaitEvent while another thread launches a graph on the stream, which can lose the wait");
  // The event may be another device's.
  if (!e || (!e->t.live && !fk_usable("cudaStreamWaitEvent", &e->t))) return INVALID_HANDLE;
  if (e->capture) {
    if (!e->capture->capturing) return INVALID_VALUE;
    if (s->capture && s->capture != e->capture) return fk_invalidate(s->capture);
    s->capture = e->capture;
    e->captured_on->unjoined = false;
    return OK;
  }
  if (!e->mark) return OK;
  if (s->capture) return fk_invalidate(s->capture), CAPTURE_ISOLATION;
  Wait *w = fk_work("cudaStreamWaitEvent", sizeof *w, run_wait);
  w->work.drop = drop_wait;
  w->mark = e->mark;
  e->mark->work.refs++;
  return fk_submit(s, &w->work);
}

typedef struct {
  Work work;
  void (*function)(void *), *data;
} HostCall;

static void run_host_call(Work *w) { ((HostCall *)w)->function(((HostCall *)w)->data); }

static int host_call(void *handle, void (*function)(void *), void *data) {
  Stream *s;
  TRY(fk_stream("cudaLaunchHostFunc", handle, &s));
  if (!function) return INVALID_VALUE;
  HostCall *h = fk_work("cudaLaunchHostFunc", sizeof *h, run_host_call);
  h->function = function;
  h->data = data;
  return fk_submit(s, &h->work);
}

int cudaStreamCreate(Stream **out) { CALL(stream_create(out, 0)); }
int cudaStreamCreateWithFlags(Stream **out, unsigned flags) { CALL(stream_create(out, flags)); }
int cudaStreamCreateWithPriority(Stream **out, unsigned flags, int priority) { (void)priority; CALL(stream_create(out, flags)); }
int cudaStreamDestroy(void *stream) { ALWAYS(stream_destroy(stream)); }
int cudaStreamSynchronize(void *stream) { ALWAYS(stream_done(__func__, stream, true)); }
int cudaStreamQuery(void *stream) { CALL(stream_done(__func__, stream, false)); }
int cudaStreamGetFlags(void *stream, unsigned *out) { CALL(stream_flags(stream, out)); }
int cudaStreamGetDevice(Stream *stream, int *out) { CALL(stream_device(stream, out)); }
int cudaStreamWaitEvent(void *stream, Event *e, unsigned flags) { CALL(flags > 1 ? INVALID_VALUE : stream_wait(stream, e)); }
int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) { CALL(host_call(stream, function, data)); }

static int event_create(Event **out, unsigned flags) {
  if (!out || flags > 7) return INVALID_VALUE;
  *out = fk_zalloc(sizeof **out);
  (*out)->flags = flags;
  fk_track(&(*out)->t, "event");
  return OK;
}

static int event_destroy(Event *e) {
  if (!fk_usable("cudaEventDestroy", (Tracked *)e)) return INVALID_HANDLE;
  if (e->mark) fk_work_drop(&e->mark->work);
  fk_untrack(&e->t);
  return OK;
}

static int event_record(Event *e, void *handle) {
  Stream *s;
  TRY(fk_stream("cudaEventRecord", handle, &s));
  return fk_usable("cudaEventRecord", (Tracked *)e) ? fk_record(e, s) : INVALID_HANDLE;
}

static int event_done(const char *call, Event *e, bool wait) {
  if (!fk_usable(call, (Tracked *)e)) return INVALID_HANDLE;
  if (e->capture) return e->capture->capturing ? (fk_invalidate(e->capture), CAPTURED_EVENT) : INVALID_VALUE;
  TRY(fk_unsafe_call());
  Mark *m = e->mark;
  if (!m || m->done) return OK;
  if (!wait) return NOT_READY;
  m->work.refs++;
  await(m);
  fk_work_drop(&m->work);
  return (int)fk.sticky;
}

static int elapsed(float *ms, Event *start, Event *end) {
  if (!fk_usable("cudaEventElapsedTime", (Tracked *)start) || !fk_usable("cudaEventElapsedTime", (Tracked *)end)) return INVALID_HANDLE;
  if (!start->mark || !end->mark || (start->flags | end->flags) & EVENT_DISABLE_TIMING) return INVALID_HANDLE;
  if (!start->mark->done || !end->mark->done) return NOT_READY;
  return STORE(ms, (float)(end->mark->time - start->mark->time) / 1e6f);
}

int cudaEventCreate(Event **out) { CALL(event_create(out, 0)); }
int cudaEventCreateWithFlags(Event **out, unsigned flags) { CALL(event_create(out, flags)); }
int cudaEventDestroy(Event *e) { ALWAYS(event_destroy(e)); }
int cudaEventRecord(Event *e, void *stream) { CALL(event_record(e, stream)); }
int cudaEventQuery(Event *e) { CALL(event_done(__func__, e, false)); }
int cudaEventSynchronize(Event *e) { ALWAYS(event_done(__func__, e, true)); }
int cudaEventElapsedTime(float *ms, Event *start, Event *end) { CALL(elapsed(ms, start, end)); }

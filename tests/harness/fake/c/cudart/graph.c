// Capture and graphs. A graph is the captured work itself, so addresses, shapes and values are frozen.
#include "cudart.h"

static int begin_capture(void *handle, int mode) {
  Stream *s;
  TRY(fk_stream("cudaStreamBeginCapture", handle, &s));
  if (mode < CAPTURE_GLOBAL || mode > CAPTURE_RELAXED) return INVALID_VALUE;
  if (s->is_default) return CAPTURE_UNSUPPORTED;
  if (s->capture) return ILLEGAL_STATE;
  s->capture = fk_zalloc(sizeof *s->capture);
  *s->capture = (Graph){.mode = mode, .capturing = true, .thread = pthread_self(), .origin = s};
  fk_track(&s->capture->t, "graph");
  return OK;
}

static void drop_work(Graph *g) {
  while (g->head) {
    Op *op = g->head;
    g->head = op->next;
    fk_work_drop(op->work);
    free(op);
  }
}

static int destroy(const char *call, Graph *g) {
  if (!fk_usable(call, (Tracked *)g)) return INVALID_VALUE;
  drop_work(g);
  fk_untrack(&g->t);
  return OK;
}

// end_capture leaves capture mode even when it fails.
static int end_capture(void *handle, Graph **out, int failure) {
  Stream *s;
  TRY(fk_stream("cudaStreamEndCapture", handle, &s));
  Graph *g = s->capture;
  if (out) *out = NULL;
  if (!g || g->origin != s) return ILLEGAL_STATE;
  int rc = failure ? failure : g->error;
  if (g->mode != CAPTURE_RELAXED && !pthread_equal(g->thread, pthread_self())) {
    fk_violation("cudaStreamEndCapture: the capture was begun on another thread");
    rc = CAPTURE_WRONG_THREAD;
  }
  for (Stream *o = fk_streams; o; o = o->next) {
    if (o->capture != g) continue;
    if (o != s && o->unjoined && !rc) rc = CAPTURE_UNJOINED;
    o->capture = NULL;
    o->unjoined = false;
  }
  g->capturing = false;
  if (rc || !out) destroy("cudaStreamEndCapture", g);
  else *out = g;
  return rc;
}

static int is_capturing(void *handle, int *out) {
  Stream *s;
  TRY(fk_stream("cudaStreamIsCapturing", handle, &s));
  return STORE(out, !s->capture ? 0 : s->capture->error ? 2 : 1);
}

static int exchange_mode(int *mode) {
  if (!mode || *mode < CAPTURE_GLOBAL || *mode > CAPTURE_RELAXED) return INVALID_VALUE;
  int previous = fk_capture_mode;
  fk_capture_mode = *mode;
  *mode = previous;
  return OK;
}

static int update(Graph *exec, Graph *g) {
  if (!fk_usable("cudaGraphExecUpdate", (Tracked *)exec) || !fk_usable("cudaGraphExecUpdate", (Tracked *)g)) return INVALID_VALUE;
  drop_work(exec);
  for (Op *op = g->head; op; op = op->next) {
    op->work->refs++;
    fk_append(&exec->head, &exec->tail, op->work);
  }
  return OK;
}

static int instantiate(Graph **out, Graph *g) {
  if (!out || !fk_usable("cudaGraphInstantiate", (Tracked *)g) || !g->origin) return INVALID_VALUE;
  Graph *exec = *out = fk_zalloc(sizeof *exec);
  fk_track(&exec->t, "executable graph");
  return update(exec, g);
}

void *_Atomic cudart_launching;

static int launch(Graph *exec, void *handle) {
  Stream *s;
  TRY(fk_stream("cudaGraphLaunch", handle, &s));
  if (!fk_usable("cudaGraphLaunch", (Tracked *)exec) || exec->origin) return INVALID_VALUE;
  if (s->capture) return fk_invalidate(s->capture);
  for (Op *op = exec->head; op; op = op->next) {
    op->work->refs++;
    fk_submit(s, op->work);
  }
  return OK;
}

static int nodes(Graph *g, Work **out, size_t *count) {
  if (!count || !fk_usable("cudaGraphGetNodes", (Tracked *)g)) return INVALID_VALUE;
  size_t n = 0;
  for (Op *op = g->head; op && (!out || n < *count); op = op->next, n++)
    if (out) out[n] = op->work;
  return STORE(count, n);
}

// The runtime is taken not to know the driver's own kinds of node.
static int node_type(const Work *w, int *out) { return strcmp(w->call, "cuStreamWriteValue32") ? STORE(out, w->target != NULL) : INVALID_VALUE; }

typedef struct {
  char source[64], array_and_position[32];
  void *to;
  char rest[56];
} CopyParameters;

int cudaGraphGetNodes(Graph *g, Work **out, size_t *count) { CALL(nodes(g, out, count)); }
int cudaGraphNodeGetType(const Work *w, int *out) { CALL(node_type(w, out)); }
int cudaGraphMemcpyNodeGetParams(const Work *w, CopyParameters *out) { CALL(w->target ? STORE(out, (CopyParameters){.to = w->target}) : INVALID_VALUE); }
int cudaStreamBeginCapture(void *stream, int mode) { CALL(begin_capture(stream, mode)); }
int cudaStreamEndCapture(void *stream, Graph **out) { ALWAYS(end_capture(stream, out, failure)); }
int cudaStreamIsCapturing(void *stream, int *out) { CALL(is_capturing(stream, out)); }
int cudaThreadExchangeStreamCaptureMode(int *mode) { QUERY(exchange_mode(mode)); }
int cudaGraphInstantiateWithFlags(Graph **out, Graph *g, unsigned long long flags) { CALL(flags > 15 ? INVALID_VALUE : instantiate(out, g)); }
int cudaGraphExecUpdate(Graph *exec, Graph *g) { CALL(update(exec, g)); }
int cudaGraphUpload(Graph *exec) { CALL(fk_usable(__func__, (Tracked *)exec) ? OK : INVALID_VALUE); }
int cudaGraphLaunch(Graph *exec, void *stream) {
  cudart_launching = stream;
  BEGIN(fk.sticky);
  cudart_launching = NULL;
  return cudart_finish(failure ? failure : launch(exec, stream));
}
int cudaGraphDestroy(Graph *g) { ALWAYS(destroy(__func__, g)); }
int cudaGraphExecDestroy(Graph *exec) { ALWAYS(destroy(__func__, exec)); }

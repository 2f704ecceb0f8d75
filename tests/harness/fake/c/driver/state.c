// Settings, call counters, injected failures, violations and leaks, with the controls that tests call.
#include "driver.h"
#include <stdarg.h>
#include <time.h>

Settings fk;
pthread_mutex_t fk_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t fk_progress = PTHREAD_COND_INITIALIZER;

ThreadState *fk_thread(void) {
  static _Thread_local ThreadState state;
  return &state;
}

typedef struct {
  char name[96];
  int64_t countdown; // 0 fails every call; negative is spent.
  int code;
} Rule;

static pthread_mutex_t books = PTHREAD_MUTEX_INITIALIZER;
static Site *sites;
static Rule rules[64];
static _Atomic int nrules;
static Tracked *objects;
static int64_t serial;
static char violations[1 << 16];

void *fk_zalloc(size_t size) {
  void *p = calloc(1, size ? size : 1);
  if (!p) abort();
  return p;
}

int64_t fk_now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

void fk_sleep(int64_t ns) {
  struct timespec t = {ns / 1000000000, ns % 1000000000};
  while (ns > 0 && nanosleep(&t, &t)) {}
}

// named matches "VBuilder_reset" by its whole name or by "reset".
static bool named(const char *function, const char *name) {
  const char *method = strchr(function, '_');
  return !strcmp(function, name) || (method && !strcmp(method + 1, name));
}

int fk_count(Site *site) {
  site->calls++;
  if (site->listed && !nrules) return 0;
  int code = 0;
  pthread_mutex_lock(&books);
  if (!site->listed) {
    site->next = sites;
    sites = site;
    site->listed = true;
  }
  for (Rule *r = rules; r < rules + nrules; r++) {
    if (r->countdown < 0 || !named(site->name, r->name)) continue;
    if (r->countdown <= 1) code = r->code;
    if (r->countdown == 1) r->countdown = -1;
    if (r->countdown > 1) r->countdown--;
  }
  pthread_mutex_unlock(&books);
  return code;
}

void fk_violation(const char *format, ...) {
  char text[512];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  // A child process has no other way to tell its test.
  fprintf(stderr, "fake GPU violation: %s\n", text);
  pthread_mutex_lock(&books);
  size_t used = strlen(violations);
  if (used + sizeof text + 1 < sizeof violations) strcat(strcat(violations + used, text), "\n");
  pthread_mutex_unlock(&books);
}

void fk_track(Tracked *t, const char *kind) {
  pthread_mutex_lock(&books);
  *t = (Tracked){.kind = kind, .serial = ++serial, .device = fk_device, .live = true, .next = objects};
  if (objects) objects->prev = t;
  objects = t;
  pthread_mutex_unlock(&books);
}

void fk_untrack(Tracked *t) {
  pthread_mutex_lock(&books);
  if (t->live) {
    *(t->prev ? &t->prev->next : &objects) = t->next;
    if (t->next) t->next->prev = t->prev;
    t->live = false;
  }
  pthread_mutex_unlock(&books);
}

bool fk_on_device(const char *call, const Tracked *t) {
  if (t->device < 0 || t->device == fk_device) return true;
  fk_violation("%s: wrong current device: the %s is on device %d, the thread on device %d", call, t->kind, t->device, fk_device);
  return false;
}

bool fk_usable(const char *call, const Tracked *t) {
  if (!t) return false;
  if (!t->live) fk_violation("%s: the %s was already destroyed", call, t->kind);
  return t->live && fk_on_device(call, t);
}

static int64_t env(const char *name, int64_t otherwise) {
  const char *s = getenv(name);
  return s && *s ? atoll(s) : otherwise;
}

void fake_set_device(int64_t i, const char *name, int64_t major, int64_t minor) {
  if (i < 0 || i >= MAX_DEVICES) abort();
  pthread_mutex_lock(&fk_lock);
  snprintf(fk.device[i].name, sizeof fk.device[i].name, "%s", name);
  fk.device[i].major = (int)major;
  fk.device[i].minor = (int)minor;
  pthread_mutex_unlock(&fk_lock);
}

void fake_set(const char *name, int64_t value) {
  if (!strcmp(name, "devices")) fk.devices = value < MAX_DEVICES ? value : MAX_DEVICES;
  else if (!strcmp(name, "sticky")) fk.sticky = value;
  else if (!strcmp(name, "kernel_delay")) fk.kernel_delay = value;
  else if (!strcmp(name, "build_delay")) fk.build_delay = value;
  else if (!strcmp(name, "dla_cores")) fk.dla_cores = value;
  else if (!strcmp(name, "memory_limit")) fk.memory_limit = value;
  else if (!strcmp(name, "plan_padding")) fk.plan_padding = value;
  else if (!strcmp(name, "allocator_thread")) fk.allocator_thread = value;
  else if (!strcmp(name, "io_format")) fk.io_format = value;
  else if (!strcmp(name, "integrated")) fk.integrated = value;
  else if (!strcmp(name, "reads_on_host")) fk.reads_on_host = value;
  else if (!strcmp(name, "defers_work")) fk.defers_work = value;
  else abort();
}

void fake_reset(void) {
  fake_set("devices", env("PURETRT_FAKE_DEVICES", 2));
  fk.kernel_delay = env("PURETRT_FAKE_KERNEL_DELAY_MS", 0) * 1000000;
  fk.build_delay = env("PURETRT_FAKE_BUILD_DELAY_MS", 0) * 1000000;
  fk.dla_cores = env("PURETRT_FAKE_DLA_CORES", 0);
  fk.sticky = fk.plan_padding = fk.allocator_thread = fk.io_format = fk.reads_on_host = fk.defers_work = fk.integrated = 0;
  fk.memory_limit = 16LL << 30;
  for (int i = 0; i < MAX_DEVICES; i++) fake_set_device(i, "Fake GPU", 9, 0);
  pthread_mutex_lock(&books);
  nrules = 0;
  for (Site *s = sites; s; s = s->next) s->calls = 0;
  pthread_mutex_unlock(&books);
}

__attribute__((constructor)) static void start(void) { fake_reset(); }

void fake_fail(const char *name, int64_t nth, int64_t code) {
  pthread_mutex_lock(&books);
  Rule *r = rules;
  while (r < rules + nrules && r->countdown >= 0 && strcmp(r->name, name)) r++;
  if (r == rules + sizeof rules / sizeof *rules) abort();
  *r = (Rule){.countdown = nth, .code = (int)code};
  snprintf(r->name, sizeof r->name, "%s", name);
  if (r == rules + nrules) nrules++;
  pthread_mutex_unlock(&books);
}

int64_t fake_calls(const char *name) {
  int64_t n = 0;
  pthread_mutex_lock(&books);
  for (Site *s = sites; s; s = s->next) n += named(s->name, name) ? s->calls : 0;
  pthread_mutex_unlock(&books);
  return n;
}

int64_t fake_serial(void) {
  pthread_mutex_lock(&books);
  int64_t n = serial;
  pthread_mutex_unlock(&books);
  return n;
}

void fake_take_violations(char *out, size_t size) {
  pthread_mutex_lock(&books);
  snprintf(out, size, "%s", violations);
  violations[0] = 0;
  pthread_mutex_unlock(&books);
}

void fake_live(char *out, size_t size, int64_t since) {
  size_t used = 0;
  pthread_mutex_lock(&books);
  for (Tracked *t = objects; t && t->serial > since && used < size; t = t->next)
    used += (size_t)snprintf(out + used, size - used, "%s\n", t->kind);
  pthread_mutex_unlock(&books);
}

// Threads on Windows' own locks, which several DLLs can share. Each would have its own copy of MinGW's.
#pragma once
#include <process.h>

typedef struct { void *state; _Bool recursive; _Atomic uint32_t owner, depth; } pthread_mutex_t;
typedef struct { void *state; } pthread_cond_t;
typedef _Atomic int pthread_once_t;
typedef uintptr_t pthread_t;
#define PTHREAD_MUTEX_INITIALIZER {0}
#define PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP {.recursive = 1}
#define PTHREAD_COND_INITIALIZER {0}
#define PTHREAD_ONCE_INIT 0

void AcquireSRWLockExclusive(void *), ReleaseSRWLockExclusive(void *), WakeConditionVariable(void *), WakeAllConditionVariable(void *);
int SleepConditionVariableSRW(void *, void *, uint32_t, uint32_t), CloseHandle(void *);
uint32_t GetCurrentThreadId(void), WaitForSingleObject(void *, uint32_t);

static inline int pthread_mutex_lock(pthread_mutex_t *m) {
  if (m->owner != GetCurrentThreadId()) AcquireSRWLockExclusive(m);
  if (m->recursive) m->owner = GetCurrentThreadId(), m->depth++;
  return 0;
}

static inline void pthread_mutex_unlock(pthread_mutex_t *m) {
  if (m->recursive && --m->depth) return;
  m->owner = 0;
  ReleaseSRWLockExclusive(m);
}

#define pthread_cond_init(cond, attributes) (*(cond) = (pthread_cond_t){0})
#define pthread_cond_wait(cond, mutex) SleepConditionVariableSRW(cond, mutex, UINT32_MAX, 0)
#define pthread_cond_signal WakeConditionVariable
#define pthread_cond_broadcast WakeAllConditionVariable
#define pthread_self() ((pthread_t)GetCurrentThreadId())
#define pthread_equal(a, b) ((a) == (b))

static inline void pthread_once(pthread_once_t *done, void (*run)(void)) {
  static pthread_mutex_t lock;
  pthread_mutex_lock(&lock);
  if (!*done) run(), *done = 1;
  pthread_mutex_unlock(&lock);
}

// What pthread_create gives is only for joining or detaching. A detached one is never freed.
typedef struct { void *(*run)(void *), *argument, *result, *handle; } pthread_start_t;

static inline unsigned pthread_start(void *p) {
  pthread_start_t *s = p;
  s->result = s->run(s->argument);
  return 0;
}

static inline int pthread_create(pthread_t *thread, void *attributes, void *(*run)(void *), void *argument) {
  pthread_start_t *s = malloc(sizeof *s);
  *s = (pthread_start_t){run, argument, NULL, NULL};
  *thread = (pthread_t)s;
  s->handle = (void *)_beginthreadex(attributes, 0, pthread_start, s, 0, NULL);
  return !s->handle;
}

static inline void pthread_detach(pthread_t thread) { CloseHandle(((pthread_start_t *)thread)->handle); }

static inline int pthread_join(pthread_t thread, void **result) {
  pthread_start_t *s = (pthread_start_t *)thread;
  WaitForSingleObject(s->handle, UINT32_MAX);
  pthread_detach(thread);
  *result = s->result;
  free(s);
  return 0;
}

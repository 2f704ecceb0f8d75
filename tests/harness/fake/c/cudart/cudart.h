// The frame around every call of the fake libcudart.
#ifndef FAKE_CUDART_H
#define FAKE_CUDART_H

#include "../driver/driver.h"

extern _Thread_local int cudart_last_error;

// cudart_module_function gives the driver function of that name in module.c, or null.
void *cudart_module_function(const char *name);

// cudart_launching is the stream on which a graph is being launched, if there is one.
extern void *_Atomic cudart_launching;

static inline int cudart_finish(int rc) {
  pthread_mutex_unlock(&fk_lock);
  if (rc && rc != NOT_READY) cudart_last_error = rc;
  return rc;
}

#define BEGIN(sticky) \
  int failure = COUNT(); \
  pthread_mutex_lock(&fk_lock); \
  if (!failure) failure = fk.devices ? (int)(sticky) : NO_DRIVER

// QUERY needs no working context, so a fatal error does not reach it.
#define QUERY(result) BEGIN(0); return cudart_finish(failure ? failure : (result))
#define CALL(result) BEGIN(fk.sticky); return cudart_finish(failure ? failure : (result))
// ALWAYS waits or releases even when it fails, as nothing outlives a real fatal error.
#define ALWAYS(result) BEGIN(fk.sticky); int outcome = (result); return cudart_finish(failure ? failure : outcome)

#define TRY(call) do { int rc_ = (call); if (rc_) return rc_; } while (0)
#define STORE(out, value) ((out) ? (*(out) = (value), OK) : INVALID_VALUE)

#endif

// Shapes, element types, memory formats and a model's table of values.
#include "model.h"
#include <math.h>
#include <stdarg.h>

// grow makes room for a zeroed element after count others.
void *grow(void *array, int count, size_t size) {
  if (!(count & (count - 1)) && !(array = realloc(array, (size_t)(count ? 2 * count : 1) * size))) abort();
  memset((char *)array + (size_t)count * size, 0, size);
  return array;
}

char *text(const char *format, ...) {
  char *s;
  va_list args;
  va_start(args, format);
  if (vasprintf(&s, format, args) < 0) abort();
  va_end(args);
  return s;
}

const char *shape_text(const Shape *s, char buffer[200]) {
  char *p = strcpy(buffer, "[") + 1;
  for (int i = 0; i < s->rank; i++) p += sprintf(p, "%s%lld", i ? "," : "", (long long)s->d[i]);
  strcpy(p, "]");
  return buffer;
}

int type_bits(int type) { return (const int[]){32, 16, 8, 32, 8, 8, 8, 16, 64, 4, 4, 8}[type]; }

int64_t volume(const Shape *s) {
  int64_t n = 1;
  for (int i = 0; i < s->rank; i++) {
    if (s->d[i] < 0) return -1;
    if (__builtin_mul_overflow(n, s->d[i], &n) || n > 1LL << 48) n = 1LL << 48;
  }
  return n;
}

size_t byte_size(int type, const Shape *s) { return (size_t)(volume(s) * type_bits(type) + 7) / 8; }

// A 16-bit float with m bits of mantissa: 10 for half, 7 for bfloat16.
static long double decode(unsigned bits, int m) {
  int top = (1 << (15 - m)) - 1, exponent = (int)(bits >> m) & top, fraction = (int)bits & ((1 << m) - 1);
  double x = exponent == top ? (fraction ? NAN : INFINITY) : ldexp(fraction + (exponent ? 1 << m : 0), (exponent ? exponent : 1) - top / 2 - m);
  return bits >> 15 ? -x : x;
}

static uint16_t encode(double x, int m) {
  int top = (1 << (15 - m)) - 1, infinity = top << m, sign = signbit(x) ? 0x8000 : 0;
  if (!isfinite(x)) return (uint16_t)(sign | infinity | (isnan(x) ? 1 << (m - 1) : 0));
  int exponent = x == 0 || ilogb(x) + top / 2 < 1 ? 1 : ilogb(x) + top / 2;
  int bits = ((exponent - 1) << m) + (int)nearbyint(ldexp(fabs(x), m + top / 2 - exponent));
  return (uint16_t)(sign | (bits < infinity ? bits : infinity));
}

// A long double holds every int64 exactly, so one arithmetic serves all types.
long double get(int type, const void *data, int64_t i) {
  switch (type) {
  case FLOAT: return ((const float *)data)[i];
  case HALF: return decode(((const uint16_t *)data)[i], 10);
  case BF16: return decode(((const uint16_t *)data)[i], 7);
  case INT8: return ((const int8_t *)data)[i];
  case INT32: return ((const int32_t *)data)[i];
  case INT64: return ((const int64_t *)data)[i];
  default: return ((const uint8_t *)data)[i];
  }
}

void put(int type, void *data, int64_t i, long double x) {
  if (type == FLOAT) ((float *)data)[i] = (float)x;
  else if (type == HALF || type == BF16) ((uint16_t *)data)[i] = encode((double)x, type == HALF ? 10 : 7);
  else if (type == BOOL) ((uint8_t *)data)[i] = x != 0;
  else {
    int64_t n = x >= -0x1p63L && x < 0x1p63L ? (int64_t)x : 0;
    if (type == INT64) ((int64_t *)data)[i] = n;
    else if (type == INT32) ((int32_t *)data)[i] = (int32_t)n;
    else ((uint8_t *)data)[i] = (uint8_t)n;
  }
}

int lanes(int format) { return (const int[]){1, 2, 8, 4, 16, 32}[format]; }

// vectors is s with its channels counted in whole vectors.
static Shape vectors(Shape s, int format) {
  if (format != LINEAR) s.d[s.rank - 3] = (s.d[s.rank - 3] + lanes(format) - 1) / lanes(format);
  return s;
}

// strides are in vectors, as TensorRT gives them.
Shape strides(const Shape *s, int format) {
  Shape v = vectors(*s, format), out = {.rank = s->rank};
  int64_t step = 1, innermost = format == HWC8 ? s->rank - 3 : -1;
  if (innermost >= 0) out.d[innermost] = 1, step = v.d[innermost];
  for (int64_t i = s->rank - 1; i >= 0; i--)
    if (i != innermost) out.d[i] = step, step *= v.d[i];
  return out;
}

size_t io_size(const Value *v, const Shape *s) {
  Shape padded = vectors(*s, v->format);
  return byte_size(v->io_type, &padded) * (size_t)lanes(v->format);
}

// transfer copies between a dense tensor and the caller's buffer, which has v's format and type.
void transfer(const Value *v, Tensor *t, void *io, bool to_io) {
  size_t size = io_size(v, &t->shape);
  if (!size) return;
  if (v->format == LINEAR && v->io_type == t->type) {
    memcpy(to_io ? io : t->data, to_io ? t->data : io, size);
    return;
  }
  if (to_io) memset(io, 0, size);
  Shape step = strides(&t->shape, v->format);
  for (int64_t i = 0, n = volume(&t->shape), width = lanes(v->format); i < n; i++) {
    int64_t at = 0;
    for (int64_t axis = t->shape.rank - 1, rest = i; axis >= 0; rest /= t->shape.d[axis--]) {
      int64_t k = rest % t->shape.d[axis];
      at += axis == t->shape.rank - 3 ? k / width * step.d[axis] * width + k % width : k * step.d[axis] * width;
    }
    if (to_io) put(v->io_type, io, at, get(t->type, t->data, i));
    else put(t->type, t->data, i, get(v->io_type, io, at));
  }
}

static int *bucket(const Model *m, const char *name) {
  unsigned h = 2166136261u;
  for (const char *p = name; *p; p++) h = (h ^ (unsigned char)*p) * 16777619u;
  for (;; h++) {
    int *b = &m->buckets[h % (unsigned)m->nbuckets];
    if (!*b || !strcmp(m->values[*b - 1].name, name)) return b;
  }
}

int model_find(const Model *m, const char *name) { return name && m->nbuckets ? *bucket(m, name) - 1 : -1; }

// model_add takes over name.
int model_add(Model *m, char *name) {
  if (2 * m->nvalues >= m->nbuckets) {
    free(m->buckets);
    m->nbuckets = 4 * m->nvalues + 61;
    m->buckets = fk_zalloc((size_t)m->nbuckets * sizeof(int));
    for (int i = 0; i < m->nvalues; i++) *bucket(m, m->values[i].name) = i + 1;
  }
  PUSH(m->values, m->nvalues)->name = name;
  return (*bucket(m, name) = m->nvalues) - 1;
}

void model_free(Model *m) {
  for (Value *v = m->values; v < m->values + m->nvalues; v++) {
    for (int i = 0; i < MAX_RANK; i++) free(v->dim_names[i]);
    free(v->name);
    free(v->t.data);
  }
  for (Node *n = m->nodes; n < m->nodes + m->nnodes; n++) free(n->name), free(n->op_name);
  free(m->name), free(m->values), free(m->nodes), free(m->inputs), free(m->outputs), free(m->buckets);
  *m = (Model){0};
}

// is_weight says whether v can be stripped, streamed and refitted.
bool is_weight(const Value *v) {
  return v->constant && !v->for_shape && (v->t.type == FLOAT || v->t.type == HALF || v->t.type == BF16);
}

bool model_uses(const Model *m, int op) {
  for (int i = 0; i < m->nnodes; i++)
    if (m->nodes[i].o.op == op) return true;
  return false;
}

// The operators. Each has a rule for its shape, which allows unknown dimensions, and one for its data.
#include "model.h"
#include <math.h>

#define AT(t, i) get((t)->type, (t)->data, (i))

static int64_t span(const Shape *s, int64_t from, int64_t to) {
  int64_t n = 1;
  while (from < to) n *= s->d[from++];
  return n;
}

static int64_t wrap(int64_t axis, int64_t size) { return axis < 0 ? axis + size : axis; }

static int64_t clamp(int64_t axis, int64_t rank) {
  axis = wrap(axis, rank);
  return axis < 0 ? 0 : axis > rank ? rank : axis;
}

static bool broadcast(const Shape *a, const Shape *b, Shape *out) {
  out->rank = a->rank > b->rank ? a->rank : b->rank;
  for (int i = 1; i <= out->rank; i++) {
    int64_t x = i <= a->rank ? a->d[a->rank - i] : 1, y = i <= b->rank ? b->d[b->rank - i] : 1;
    if (x != y && x != 1 && y != 1 && x >= 0 && y >= 0) return false;
    out->d[out->rank - i] = x == 1 || (x < 0 && y != 1) ? y : x;
  }
  return true;
}

// source maps element i of a tensor of shape big to the element of small that is broadcast to it.
static int64_t source(const Shape *small, const Shape *big, int64_t i) {
  int64_t at = 0, step = 1;
  for (int k = 1; k <= small->rank; k++) {
    int64_t n = big->d[big->rank - k], own = small->d[small->rank - k];
    at += own == 1 ? 0 : i % n * step;
    step *= own;
    i /= n;
  }
  return at;
}

typedef struct {
  Shape batch_a, batch_b, batch;
  int64_t m, k, n;
} Product;

static bool product(const Operation *o, const Shape *a, const Shape *b, Product *p) {
  if (!a->rank || !b->rank || (o->op == OP_GEMM && (a->rank != 2 || b->rank != 2))) return false;
  *p = (Product){.batch_a = *a, .batch_b = *b};
  p->batch_a.rank = a->rank > 2 ? a->rank - 2 : 0;
  p->batch_b.rank = b->rank > 2 ? b->rank - 2 : 0;
  p->m = a->rank > 1 ? a->d[a->rank - 2 + o->trans_a] : 1;
  p->n = b->rank > 1 ? b->d[b->rank - 1 - o->trans_b] : 1;
  p->k = a->d[a->rank - 1 - o->trans_a];
  int64_t k = b->rank > 1 ? b->d[b->rank - 2 + o->trans_b] : b->d[0];
  return (k == p->k || k < 0 || p->k < 0) && broadcast(&p->batch_a, &p->batch_b, &p->batch);
}

static const char *reshape(const Operation *o, const Tensor *a, const Tensor *b, Shape *out) {
  if (b->shape.rank != 1 || b->shape.d[0] < 0 || b->shape.d[0] > MAX_RANK) return "the new shape needs a fixed length of at most 8";
  if (b->type != INT32 && b->type != INT64) return "the new shape is not of integers";
  out->rank = b->shape.d[0];
  int wild = -1;
  for (int i = 0; i < out->rank; i++) {
    out->d[i] = b->data ? (int64_t)AT(b, i) : -1;
    if (!b->data) continue;
    if (out->d[i] < -1 || (out->d[i] == -1 && wild >= 0)) return "reshape dimensions have more than one -1, or a negative extent";
    if (out->d[i] == -1) wild = i, out->d[i] = 1;
    if (out->d[i] == 0 && !o->allow_zero) {
      if (i >= a->shape.rank) return "a reshape placeholder has no matching dimension";
      out->d[i] = a->shape.d[i];
    }
  }
  int64_t have = volume(&a->shape), want = volume(out);
  if (wild >= 0) out->d[wild] = have < 0 || want <= 0 ? -1 : have / want;
  return have < 0 || want < 0 || have == volume(out) ? NULL : "reshape would change volume";
}

// reduced is a's shape with 1 on each summed axis, and mask those axes.
static const char *reduced(const Operation *o, const Tensor *a, const Tensor *b, Shape *out, unsigned *mask) {
  if (b && !b->data) return "the axes must be an initializer";
  int64_t n = b ? volume(&b->shape) : o->axes.rank;
  *mask = n || o->noop ? 0 : ~0u;
  for (int i = 0; i < n; i++) {
    int64_t axis = wrap(b ? (int64_t)AT(b, i) : o->axes.d[i], a->shape.rank);
    if (axis < 0 || axis >= a->shape.rank) return "an axis is out of range";
    *mask |= 1u << axis;
  }
  *out = a->shape;
  for (int i = 0; i < out->rank; i++)
    if (*mask >> i & 1) out->d[i] = 1;
  return NULL;
}

static bool opaque(int type) { return type == FP8 || type > INT64; }

static const char *shape_of(const Operation *o, const Tensor *a, const Tensor *b, const Tensor *c, Tensor *y, Goal goal) {
  Shape *s = &y->shape, other;
  int64_t rank = a->shape.rank, axis = wrap(o->axis, rank);
  *y = (Tensor){.type = a->type, .shape = a->shape};
  if (o->op == OP_IDENTITY || o->op == OP_PLUGIN) return NULL;
  if (opaque(a->type) || opaque(o->to)) return "only Identity takes this type";
  if (b && o->op <= OP_GEMM && (a->type != b->type || (c && c->type != a->type))) return "the inputs have different types";
  if ((o->op == OP_GATHER || o->op == OP_SOFTMAX) && (axis < 0 || axis >= rank)) return "the axis is out of range";
  switch (o->op) {
  case OP_ADD: case OP_SUB: case OP_MUL: case OP_DIV: case OP_POW: case OP_GREATER:
    if (o->op == OP_GREATER) y->type = BOOL;
    return broadcast(&a->shape, &b->shape, s) ? NULL : "the dimensions are not conformable for broadcasting";
  case OP_MATMUL: case OP_GEMM: {
    Product p;
    if (!product(o, &a->shape, &b->shape, &p)) return "the dimensions do not fit a matrix product";
    *s = p.batch;
    if (rank > 1) s->d[s->rank++] = p.m;
    if (b->shape.rank > 1) s->d[s->rank++] = p.n;
    if (!c) return NULL;
    bool fits = c->shape.rank <= 2 && broadcast(s, &c->shape, &other) && (volume(s) < 0 || volume(s) == volume(&other));
    return fits ? NULL : "the bias does not fit the product";
  }
  case OP_CONCAT:
    if (axis < 0 || axis >= rank || b->shape.rank != rank || a->type != b->type) return "the inputs cannot be joined on that axis";
    for (int i = 0; i < rank; i++) {
      int64_t m = a->shape.d[i], n = b->shape.d[i];
      if (i != axis && m != n && m >= 0 && n >= 0) return "the other dimensions differ";
      s->d[i] = i != axis ? (m < 0 ? n : m) : m < 0 || n < 0 ? -1 : m + n;
    }
    return NULL;
  case OP_ISNAN:
    y->type = BOOL;
    return NULL;
  case OP_WHERE:
    y->type = b->type;
    return broadcast(&a->shape, &b->shape, &other) && broadcast(&other, &c->shape, s) ? NULL : "the dimensions are not conformable for broadcasting";
  case OP_CAST:
    y->type = o->to;
    return NULL;
  case OP_GATHER:
    if (b->type != INT32 && b->type != INT64) return "the indices are not integers";
    if (rank - 1 + b->shape.rank > MAX_RANK) return "the result has more than 8 dimensions";
    s->rank = axis;
    for (int i = 0; i < b->shape.rank; i++) s->d[s->rank++] = b->shape.d[i];
    while (++axis < rank) s->d[s->rank++] = a->shape.d[axis];
    return NULL;
  case OP_RESHAPE:
    return reshape(o, a, b, s);
  case OP_SHAPE:
    *y = (Tensor){.type = o->to, .shape = {1, {clamp(o->end, rank) - clamp(o->start, rank)}}};
    if (s->d[0] < 0) s->d[0] = 0;
    return NULL;
  case OP_NONZERO:
    *y = (Tensor){.type = o->to, .shape = {2, {rank, goal == BOUNDS ? volume(&a->shape) : goal == DATA ? 0 : -1}}};
    for (int64_t i = goal == DATA ? volume(&a->shape) : 0; i-- > 0;) s->d[1] += AT(a, i) != 0;
    return NULL;
  case OP_FLATTEN: {
    if (axis < 0 || axis > rank) return "the axis is out of range";
    *s = (Shape){2, {1, 1}};
    for (int i = 0; i < rank; i++) {
      int64_t *d = &s->d[i >= axis];
      *d = *d < 0 || a->shape.d[i] < 0 ? -1 : *d * a->shape.d[i];
    }
    return NULL;
  }
  case OP_QUANTIZE: case OP_DEQUANTIZE:
    y->type = o->op == OP_QUANTIZE ? INT8 : b->type;
    if (volume(&b->shape) == 1 || (axis >= 0 && axis < rank && volume(&b->shape) == a->shape.d[axis])) return NULL;
    return "the scales do not fit the axis";
  case OP_REDUCESUM: case OP_REDUCEMAX: {
    unsigned mask;
    const char *problem = reduced(o, a, b, &other, &mask);
    s->rank = 0;
    for (int i = 0; i < rank && !problem; i++)
      if (o->keep_dims || !(mask >> i & 1)) s->d[s->rank++] = other.d[i];
    return problem;
  }
  default:
    return NULL;
  }
}

static void multiply(const Operation *o, const Tensor *a, const Tensor *b, const Tensor *c, Tensor *y) {
  Product p;
  product(o, &a->shape, &b->shape, &p);
  for (int64_t i = 0, n = volume(&y->shape); i < n; i++) {
    int64_t batch = i / (p.m * p.n), row = i / p.n % p.m, column = i % p.n;
    int64_t x = source(&p.batch_a, &p.batch, batch) * p.m * p.k + (o->trans_a ? row : row * p.k);
    int64_t w = source(&p.batch_b, &p.batch, batch) * p.k * p.n + (o->trans_b ? column * p.k : column);
    long double sum = 0;
    for (int64_t k = 0; k < p.k; k++) sum += AT(a, x + k * (o->trans_a ? p.m : 1)) * AT(b, w + k * (o->trans_b ? 1 : p.n));
    put(y->type, y->data, i, o->alpha * sum + (c ? o->beta * AT(c, source(&c->shape, &y->shape, i)) : 0));
  }
}

static void softmax(const Operation *o, const Tensor *a, Tensor *y) {
  int64_t axis = wrap(o->axis, a->shape.rank), last = o->flatten ? a->shape.rank : axis + 1;
  int64_t n = span(&a->shape, axis, last), inner = span(&a->shape, last, a->shape.rank);
  for (int64_t line = 0; line < volume(&a->shape) / n; line++) {
    int64_t first = line / inner * n * inner + line % inner;
    double top = -INFINITY, sum = 0;
    for (int64_t k = 0; k < n; k++) top = fmax(top, (double)AT(a, first + k * inner));
    for (int64_t k = 0; k < n; k++) sum += exp((double)AT(a, first + k * inner) - top);
    for (int64_t k = 0; k < n; k++) put(y->type, y->data, first + k * inner, exp((double)AT(a, first + k * inner) - top) / sum);
  }
}

// scatter writes each batch's update into a copy of the cache, at that batch's position on the axis.
static void scatter(const Operation *o, const Tensor *cache, const Tensor *update, const Tensor *at, Tensor *y) {
  int64_t rank = y->shape.rank, axis = wrap(o->axis, rank), inner = span(&y->shape, axis + 1, rank);
  int64_t length = y->shape.d[axis], n = update->shape.d[axis];
  memcpy(y->data, cache->data, byte_size(y->type, &y->shape));
  for (int64_t i = 0; i < volume(&update->shape); i++) {
    int64_t position = (int64_t)AT(at, i / span(&update->shape, 1, rank)) + i / inner % n;
    if (position >= 0 && position < length) put(y->type, y->data, (i / inner / n * length + position) * inner + i % inner, AT(update, i));
  }
}

static long double element(const Operation *o, const Tensor *a, const Tensor *b, const Shape *s, int64_t i) {
  if (o->op == OP_SHAPE) return a->shape.d[clamp(o->start, a->shape.rank) + i];
  if (o->op == OP_CONCAT) {
    int64_t axis = wrap(o->axis, s->rank), m = span(&a->shape, axis, s->rank), n = span(&b->shape, axis, s->rank);
    int64_t row = i / (m + n), at = i % (m + n);
    return at < m ? AT(a, row * m + at) : AT(b, row * n + at - m);
  }
  if (o->op == OP_GATHER) {
    int64_t axis = wrap(o->axis, a->shape.rank), inner = span(&a->shape, axis + 1, a->shape.rank), n = volume(&b->shape);
    int64_t size = a->shape.d[axis], k = wrap((int64_t)AT(b, i / inner % n), size);
    return k < 0 || k >= size ? 0 : AT(a, (i / inner / n * size + k) * inner + i % inner);
  }
  if (o->op == OP_QUANTIZE || o->op == OP_DEQUANTIZE) { // The zero point is 0, as TensorRT requires.
    int64_t n = volume(&b->shape), k = n == 1 ? 0 : i / span(s, wrap(o->axis, s->rank) + 1, s->rank) % n;
    return o->op == OP_DEQUANTIZE ? AT(a, i) * AT(b, k) : fminl(127, fmaxl(-128, rintl(AT(a, i) / AT(b, k))));
  }
  long double x = AT(a, b ? source(&a->shape, s, i) : i), z = b ? AT(b, source(&b->shape, s, i)) : 0;
  switch (o->op) {
  case OP_ADD: return x + z;
  case OP_SUB: return x - z;
  case OP_MUL: return x * z;
  case OP_DIV: return x / z;
  case OP_POW: return powl(x, z);
  case OP_NEG: return -x;
  case OP_ABS: return fabsl(x);
  case OP_RELU: return x < 0 ? 0 : x;
  case OP_GREATER: return x > z;
  case OP_ISNAN: return x != x;
  default: return x;
  }
}

// float_rows is a short cut for the tests that move megabytes: Neg, or Add or Mul with one number for each row.
static void float_rows(const Operation *o, const float *x, const Tensor *b, Tensor *y) {
  float *out = (float *)y->data;
  int64_t row = y->shape.d[y->shape.rank - 1];
  for (int64_t start = 0, n = volume(&y->shape); start < n; start += row) {
    float z = b ? ((const float *)b->data)[source(&b->shape, &y->shape, start)] : 0;
    for (int64_t i = start; i < start + row; i++) out[i] = o->op == OP_NEG ? -x[i] : o->op == OP_ADD ? x[i] + z : x[i] * z;
  }
}

static bool is_float_rows(const Operation *o, const Tensor *a, const Tensor *b, const Tensor *y) {
  if (!a || y->type != FLOAT || !y->shape.rank || volume(&a->shape) != volume(&y->shape)) return false;
  return o->op == OP_NEG || ((o->op == OP_ADD || o->op == OP_MUL) && (!b->shape.rank || b->shape.d[b->shape.rank - 1] == 1));
}

static void compute(const Operation *o, const Tensor *a, const Tensor *b, const Tensor *c, Tensor *y) {
  int64_t n = volume(&y->shape);
  if (o->swap) {
    for (int64_t i = 0; i < n; i++) put(y->type, y->data, i, AT(a, (i + n / 2) % n));
  } else if (o->op == OP_IDENTITY || o->op == OP_PLUGIN || o->op == OP_RESHAPE) {
    memcpy(y->data, a->data, byte_size(y->type, &y->shape));
  } else if (o->op == OP_MATMUL || o->op == OP_GEMM) {
    multiply(o, a, b, c, y);
  } else if (o->op == OP_TENSORSCATTER) {
    scatter(o, a, b, c, y);
  } else if (o->op == OP_WHERE) {
    for (int64_t i = 0; i < n; i++) {
      const Tensor *from = AT(a, source(&a->shape, &y->shape, i)) != 0 ? b : c;
      put(y->type, y->data, i, AT(from, source(&from->shape, &y->shape, i)));
    }
  } else if (o->op == OP_SOFTMAX) {
    softmax(o, a, y);
  } else if (o->op == OP_NONZERO) {
    for (int64_t i = 0, hit = 0; hit < y->shape.d[1]; i++) {
      if (AT(a, i) == 0) continue;
      for (int64_t axis = a->shape.rank - 1, rest = i; axis >= 0; rest /= a->shape.d[axis--])
        put(y->type, y->data, axis * y->shape.d[1] + hit, rest % a->shape.d[axis]);
      hit++;
    }
  } else if (o->op == OP_REDUCESUM || o->op == OP_REDUCEMAX) {
    Shape kept;
    unsigned mask;
    reduced(o, a, b, &kept, &mask);
    long double *sums = fk_zalloc((size_t)n * sizeof *sums);
    for (int64_t i = 0; i < n && o->op == OP_REDUCEMAX; i++) sums[i] = -INFINITY;
    for (int64_t i = volume(&a->shape); i-- > 0;) {
      long double *sum = &sums[source(&kept, &a->shape, i)];
      *sum = o->op == OP_REDUCEMAX ? fmaxl(*sum, AT(a, i)) : *sum + AT(a, i);
    }
    for (int64_t i = 0; i < n; i++) put(y->type, y->data, i, sums[i]);
    free(sums);
  } else if (is_float_rows(o, a, b, y)) {
    float_rows(o, (const float *)a->data, b, y);
  } else if (is_float_rows(o, b, a, y)) {
    float_rows(o, (const float *)b->data, a, y);
  } else {
    for (int64_t i = 0; i < n; i++) put(y->type, y->data, i, element(o, a, b, &y->shape, i));
  }
}

const char *evaluate_node(const Model *m, const Operation *o, Tensor *t, Goal goal) {
  if (o->op == OP_CONSTANT) return NULL;
  Tensor *a = &t[o->in[0]], *b = o->nin > 1 ? &t[o->in[1]] : NULL, *c = o->nin > 2 ? &t[o->in[2]] : NULL, *y = &t[o->out];
  const char *problem = shape_of(o, a, b, c, y, goal);
  bool known = o->op == OP_SHAPE ? volume(&a->shape) >= 0 : a->data && (!b || b->data) && (!c || c->data);
  if (problem || !known || volume(&y->shape) < 0 || (goal != DATA && (!m->values[o->out].for_shape || o->op == OP_NONZERO))) return problem;
  y->data = fk_zalloc(byte_size(y->type, &y->shape));
  y->owned = true;
  if (volume(&y->shape)) compute(o, a, b, c, y);
  return NULL;
}

const char *evaluate(const Model *m, Tensor *t, Goal goal, const Node **failed) {
  for (*failed = m->nodes; *failed < m->nodes + m->nnodes; ++*failed) {
    const char *problem = evaluate_node(m, &(*failed)->o, t, goal);
    if (problem) return problem;
  }
  return NULL;
}

// tensors_new gives one tensor for each value. Constants borrow the model's data.
Tensor *tensors_new(const Model *m) {
  Tensor *t = fk_zalloc((size_t)m->nvalues * sizeof *t);
  for (int i = 0; i < m->nvalues; i++) t[i] = m->values[i].t;
  return t;
}

void tensors_free(const Model *m, Tensor *t) {
  for (int i = 0; i < m->nvalues; i++)
    if (t[i].owned) free(t[i].data);
  free(t);
}

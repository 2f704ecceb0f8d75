// Reads an ONNX file into a Model.
#include "model.h"
#include <stdarg.h>

typedef struct {
  const uint8_t *p, *end;
} Bytes;

typedef struct {
  int number, wire;
  uint64_t n;
  Bytes bytes;
} Field;

typedef struct {
  const Import *how;
  Model *m;
  int64_t opset;
  bool malformed, failed;
} Reader;

static uint64_t varint(Reader *r, Bytes *b) {
  uint64_t n = 0;
  for (int shift = 0; shift < 64 && b->p < b->end; shift += 7) {
    n |= (uint64_t)(*b->p & 127) << shift;
    if (*b->p++ < 128) return n;
  }
  r->malformed = true;
  return 0;
}

static bool next(Reader *r, Bytes *b, Field *f) {
  if (r->malformed || b->p >= b->end) return false;
  uint64_t key = varint(r, b);
  *f = (Field){.number = (int)(key >> 3), .wire = key & 7};
  const uint8_t *start = b->p;
  uint64_t size = f->wire == 1 ? 8 : f->wire == 5 ? 4 : f->wire == 2 ? varint(r, b) : 0;
  if (f->wire == 0) f->n = varint(r, b);
  if (!f->number || !(0x27 >> f->wire & 1) || size > (size_t)(b->end - b->p)) return !(r->malformed = true);
  // A lone number is given as bytes too, so that it reads like a packed list of one.
  f->bytes = (Bytes){f->wire ? b->p : start, b->p + size};
  b->p += size;
  return !r->malformed;
}

#define EACH(f, message, wanted) for (Bytes rest_##f = (message); next(r, &rest_##f, &f);) if (f.number == (wanted))

static Field field(Reader *r, Bytes message, int number) {
  Field f, last = {0};
  EACH(f, message, number) last = f;
  return last;
}

static size_t length(Bytes b) { return (size_t)(b.end - b.p); }
static char *string(Bytes b) { return strndup(b.p ? (const char *)b.p : "", length(b)); }
static bool equals(Bytes b, const char *s) { return length(b) == strlen(s) && (!*s || !memcmp(b.p, s, length(b))); }

static int find(Reader *r, Bytes name) {
  char *s = string(name);
  int i = model_find(r->m, s);
  free(s);
  return i;
}

PRINTF(4) static bool fail(Reader *r, int code, const Node *node, const char *format, ...) {
  char message[1024];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  if (!r->malformed && !(r->failed && r->how->first_error_only)) r->how->error(r->how->user, code, node, message);
  r->failed = true;
  return false;
}

enum { ONNX_INT64 = 7, ONNX_DOUBLE = 11 };

static int data_type(const Reader *r, uint64_t onnx) {
  switch (onnx) {
  case 1: case ONNX_DOUBLE: return FLOAT;
  case 2: return UINT8;
  case 3: return INT8;
  case 6: return INT32;
  case ONNX_INT64: return r->how->narrow ? INT32 : INT64;
  case 9: return BOOL;
  case 10: return HALF;
  }
  return r->how->narrow ? -1 : onnx == 16 ? BF16 : onnx == 17 ? FP8 : onnx == 22 ? INT4 : onnx == 23 ? FP4 : onnx == 24 ? E8M0 : -1;
}

static bool integers(Reader *r, Bytes message, int number, Shape *out) {
  Field f;
  *out = (Shape){0};
  EACH(f, message, number) {
    while (f.bytes.p < f.bytes.end) {
      if (out->rank == MAX_RANK) return false;
      out->d[out->rank++] = (int64_t)varint(r, &f.bytes);
    }
  }
  return true;
}

#ifdef _WIN32
#define SEPARATOR '\\'
#else
#define SEPARATOR '/'
#endif

static bool read_external(Reader *r, Bytes tensor, char *out, size_t size) {
  Field f;
  char *location = NULL;
  long long offset = 0;
  EACH(f, tensor, 13) {
    char *value = string(field(r, f.bytes, 2).bytes);
    if (equals(field(r, f.bytes, 1).bytes, "offset")) offset = atoll(value);
    if (equals(field(r, f.bytes, 1).bytes, "location") && !location) location = value;
    else free(value);
  }
  const char *model = r->how->path ? r->how->path : "", *slash = strrchr(model, SEPARATOR);
  char *path = text("%.*s%s", slash ? (int)(slash + 1 - model) : 0, model, location ? location : "");
  FILE *file = location && *location != '/' && !strstr(location, "../") ? fopen(path, "rb") : NULL;
  bool ok = file && !fseeko(file, offset, SEEK_SET) && fread(out, 1, size, file) == size;
  if (!ok) fail(r, UNSUPPORTED_NODE, NULL, "Failed to open file or read weights: %s", path);
  if (file) fclose(file);
  free(path), free(location);
  return ok;
}

// read_numbers fills out from a repeated field, with elements of width bytes, and says whether the count was right.
static bool read_numbers(Reader *r, Bytes message, int number, bool fixed, char *out, size_t width, size_t size) {
  Field f;
  size_t used = 0;
  EACH(f, message, number) {
    while (f.bytes.p < f.bytes.end) {
      if (used + width > size || (fixed && length(f.bytes) < width)) return false;
      uint64_t n = fixed ? 0 : varint(r, &f.bytes);
      memcpy(out + used, fixed ? (const void *)f.bytes.p : &n, width);
      f.bytes.p += fixed ? width : 0;
      used += width;
    }
  }
  return used == size;
}

// narrow_data turns doubles into floats, and on line 8 clamps int64 to int32, as NVIDIA's parser does.
static void narrow_data(Tensor *t, uint64_t onnx) {
  if (onnx != ONNX_DOUBLE && !(onnx == ONNX_INT64 && t->type == INT32)) return;
  for (int64_t i = 0, n = volume(&t->shape); i < n; i++) {
    long double x = onnx == ONNX_DOUBLE ? ((double *)t->data)[i] : get(INT64, t->data, i);
    put(t->type, t->data, i, onnx == ONNX_DOUBLE ? x : x > INT32_MAX ? INT32_MAX : x < INT32_MIN ? INT32_MIN : x);
  }
}

static bool read_tensor(Reader *r, Bytes b, Value *v) {
  Tensor *t = &v->t;
  uint64_t onnx = field(r, b, 2).n;
  v->constant = true;
  if ((t->type = data_type(r, onnx)) < 0 || !integers(r, b, 1, &t->shape) || volume(&t->shape) < 0 || volume(&t->shape) > 1LL << 33)
    return fail(r, UNSUPPORTED_NODE, NULL, "Failed to import initializer %s: unsupported type or shape", v->name);
  int stored = onnx == ONNX_INT64 || onnx == ONNX_DOUBLE ? INT64 : t->type;
  size_t size = byte_size(stored, &t->shape), width = (size_t)(type_bits(stored) + 7) / 8;
  Field raw = field(r, b, 9);
  int list = onnx == 1 ? 4 : onnx == ONNX_DOUBLE ? 10 : onnx == ONNX_INT64 ? 7 : 5;
  bool external = field(r, b, 14).n == 1;
  if ((t->data = calloc(1, size + 1)) && external && !read_external(r, b, t->data, size)) return false;
  if (!t->data || (!external && !(raw.number ? length(raw.bytes) == size && memcpy(t->data, raw.bytes.p, size)
                                             : read_numbers(r, b, list, list == 4 || list == 10, t->data, width, size))))
    return fail(r, UNSUPPORTED_NODE, NULL, "Failed to import initializer %s: its data does not match its shape", v->name);
  narrow_data(t, onnx);
  return true;
}

static bool read_input(Reader *r, Bytes info) {
  if (find(r, field(r, info, 1).bytes) >= 0) return true; // An initializer that is also listed as an input.
  int i = model_add(r->m, string(field(r, info, 1).bytes));
  Value *v = &r->m->values[i];
  Bytes type = field(r, field(r, info, 2).bytes, 1).bytes;
  Field f;
  if ((v->io_type = v->t.type = data_type(r, field(r, type, 1).n)) < 0)
    return fail(r, UNSUPPORTED_NODE, NULL, "Failed to convert the ONNX data type of input %s to a TensorRT data type", v->name);
  EACH(f, field(r, type, 2).bytes, 1) {
    if (v->t.shape.rank == MAX_RANK) return fail(r, UNSUPPORTED_GRAPH, NULL, "Input %s has more than 8 dimensions", v->name);
    Field size = field(r, f.bytes, 1), name = field(r, f.bytes, 2);
    if (length(name.bytes)) v->dim_names[v->t.shape.rank] = string(name.bytes);
    v->t.shape.d[v->t.shape.rank++] = size.number && (int64_t)size.n >= 0 ? (int64_t)size.n : -1;
  }
  v->input = true;
  *PUSH(r->m->inputs, r->m->ninputs) = i;
  return true;
}

static const struct {
  const char *name;
  int least, most;
} operators[] = {
  {"Identity", 1, 1}, {"Add", 2, 2}, {"Sub", 2, 2}, {"Mul", 2, 2}, {"Div", 2, 2}, {"Neg", 1, 1}, {"Abs", 1, 1}, {"Relu", 1, 1},
  {"MatMul", 2, 2}, {"Gemm", 2, 3}, {"Cast", 1, 1}, {"Constant", 0, 0}, {"Gather", 2, 2}, {"Reshape", 2, 2}, {"Shape", 1, 1},
  {"NonZero", 1, 1}, {"Softmax", 1, 1}, {"ReduceSum", 1, 2}, {"Pow", 2, 2},
  {"ReduceMax", 1, 2}, {"Flatten", 1, 1}, {"QuantizeLinear", 2, 3}, {"DequantizeLinear", 2, 3}, {"TensorScatter", 3, 3}, {"Concat", 2, 2},
  {"IsNaN", 1, 1}, {"Where", 3, 3}, {"Greater", 2, 2}, {"", 1, 3},
};

int onnx_operator(const char *name) {
  for (int op = 0; op < OP_PLUGIN; op++)
    if (!strcmp(operators[op].name, name)) return op;
  return -1;
}

static bool read_constant(Reader *r, Bytes name, Bytes a, Value *v) {
  if (equals(name, "value")) return read_tensor(r, field(r, a, 5).bytes, v);
  bool real = equals(name, "value_float") || equals(name, "value_floats"), list = name.p && name.end[-1] == 's';
  if (!real && !equals(name, "value_int") && !equals(name, "value_ints")) return true;
  int number = (real ? 2 : 3) + (list ? 5 : 0);
  size_t width = real ? 4 : 8, count = 0;
  Field f;
  EACH(f, a, number) {
    if (real) count += length(f.bytes) / 4;
    while (!real && f.bytes.p < f.bytes.end) varint(r, &f.bytes), count++;
  }
  v->t = (Tensor){.type = data_type(r, real ? 1 : ONNX_INT64), .shape = {list, {(int64_t)count}}, .data = fk_zalloc((count + 1) * width)};
  v->constant = true;
  read_numbers(r, a, number, real, v->t.data, width, count * width);
  narrow_data(&v->t, real ? 1 : ONNX_INT64);
  return true;
}

static bool read_attribute(Reader *r, Bytes a, Node *node) {
  Operation *o = &node->o;
  Bytes name = field(r, a, 1).bytes, real = field(r, a, 2).bytes;
  int64_t wide = (int64_t)field(r, a, 3).n;
  int32_t n = wide > INT32_MAX ? INT32_MAX : wide < -INT32_MAX ? -INT32_MAX : (int32_t)wide;
  if (o->op == OP_CONSTANT) return read_constant(r, name, a, &r->m->values[o->out]);
  if (equals(name, "axis")) o->axis = n;
  if (equals(name, "workspace")) o->workspace = n;
  if (equals(name, "start")) o->start = n;
  if (equals(name, "end")) o->end = n;
  if (equals(name, "keepdims")) o->keep_dims = n;
  if (equals(name, "allowzero")) o->allow_zero = n;
  if (equals(name, "noop_with_empty_axes")) o->noop = n;
  if (equals(name, "axes")) integers(r, a, 8, &o->axes);
  if (equals(name, "to") && (o->to = data_type(r, (uint64_t)n)) < 0) return fail(r, UNSUPPORTED_NODE, node, "Unsupported cast to ONNX type %d", n);
  if (o->op != OP_GEMM && o->op != OP_PLUGIN) return true;
  if (equals(name, "transA")) o->trans_a = n != 0;
  if (equals(name, "transB")) o->trans_b = n != 0;
  if (equals(name, "alpha") && length(real) == 4) memcpy(&o->alpha, real.p, 4);
  if (equals(name, "beta") && length(real) == 4) memcpy(&o->beta, real.p, 4);
  return true;
}

static bool ready(Reader *r, Bytes node) {
  Field f;
  EACH(f, node, 1) if (length(f.bytes) && find(r, f.bytes) < 0) return false;
  return true;
}

// read_node goes on after an error, so that every unsupported operator can be reported.
static void read_node(Reader *r, Bytes b, int index) {
  Node *node = PUSH(r->m->nodes, r->m->nnodes);
  Operation *o = &node->o;
  node->name = string(field(r, b, 3).bytes);
  node->op_name = string(field(r, b, 4).bytes);
  *o = (Operation){.op = onnx_operator(node->op_name), .index = index, .out = -1, .to = data_type(r, ONNX_INT64),
                   .keep_dims = 1, .end = MAX_RANK, .alpha = 1, .beta = 1, .flatten = r->opset < 13};
  if (o->op == OP_SOFTMAX) o->axis = o->flatten ? 1 : -1;
  if (o->op == OP_TENSORSCATTER) o->axis = -2;
  if (o->op == OP_FLATTEN || o->op == OP_QUANTIZE || o->op == OP_DEQUANTIZE) o->axis = 1;
  if (o->op == OP_NONZERO && r->how->no_nonzero) o->op = -1;
  if (o->op < 0 && r->how->has_plugin(r->how->user, node->op_name)) o->op = OP_PLUGIN;
  o->swap = o->op == OP_PLUGIN && !strncmp(node->op_name, "SwapHalves", strlen("SwapHalves"));
  Field f;
  int inputs = 0, outputs = 0;
  EACH(f, b, 1) if (length(f.bytes) && inputs++ < 3) o->in[o->nin++] = find(r, f.bytes);
  EACH(f, b, 2) {
    if (!length(f.bytes)) continue;
    if (find(r, f.bytes) >= 0) fail(r, BAD_GRAPH, node, "Output name is not unique: %.*s", (int)length(f.bytes), f.bytes.p);
    o->out = model_add(r->m, string(f.bytes));
    outputs++;
  }
  if (o->op < 0) {
    fail(r, UNSUPPORTED_NODE, node, "No importer registered for op: %s. Plugin not found, are the plugin name, version, and namespace correct?", node->op_name);
  } else if (inputs < operators[o->op].least || inputs > operators[o->op].most || outputs != 1) {
    if (!inputs && o->op == OP_MATMUL) fk_violation("parse: NVIDIA's parser crashes on a MatMul without inputs");
    fail(r, BAD_NODE, node, "%s cannot have %d inputs and %d outputs", node->op_name, inputs, outputs);
  } else {
    EACH(f, b, 5) if (!read_attribute(r, f.bytes, node)) return;
    if (o->op == OP_CONSTANT && !r->m->values[o->out].constant) fail(r, UNSUPPORTED_NODE, node, "The constant has no supported value");
  }
}

static void read_nodes(Reader *r, Bytes graph) {
  Bytes *nodes = NULL;
  int count = 0;
  Field f;
  EACH(f, graph, 1) *PUSH(nodes, count) = f.bytes;
  for (int before = -1; before < r->m->nnodes;) {
    before = r->m->nnodes;
    for (int i = 0; i < count; i++) {
      if (!nodes[i].p || !ready(r, nodes[i])) continue;
      read_node(r, nodes[i], i);
      nodes[i].p = NULL;
    }
  }
  if (r->m->nnodes < count) fail(r, BAD_GRAPH, NULL, "Failed to sort the model topologically: a node's input is not produced by anything");
  free(nodes);
}

static void infer(Reader *r) {
  Model *m = r->m;
  for (int i = m->nnodes; i-- > 0;) {
    Operation *o = &m->nodes[i].o;
    if (o->op == OP_RESHAPE) m->values[o->in[1]].for_shape = true;
    for (int k = 0; k < o->nin && m->values[o->out].for_shape && o->op != OP_SHAPE && o->op != OP_NONZERO; k++) m->values[o->in[k]].for_shape = true;
  }
  Tensor *t = tensors_new(m);
  for (Node *n = m->nodes; n < m->nodes + m->nnodes && !r->failed; n++) {
    const char *problem = evaluate_node(m, &n->o, t, SHAPES);
    if (problem) fail(r, BAD_NODE, n, "Invalid Node - %s: %s", n->name, problem);
    Value *v = &m->values[n->o.out];
    v->t.type = t[n->o.out].type;
    v->t.shape = t[n->o.out].shape;
  }
  tensors_free(m, t);
}

static void read_graph(Reader *r, Bytes graph) {
  Model *m = r->m;
  Field f;
  EACH(f, graph, 5) {
    int i = model_add(m, string(field(r, f.bytes, 8).bytes));
    if (!read_tensor(r, f.bytes, &m->values[i])) return;
  }
  EACH(f, graph, 11) if (!read_input(r, f.bytes)) return;
  read_nodes(r, graph);
  if (!r->failed && !r->malformed) infer(r);
  EACH(f, graph, 12) {
    if (r->failed) return;
    Bytes name = field(r, f.bytes, 1).bytes;
    int i = find(r, name), declared = data_type(r, field(r, field(r, field(r, f.bytes, 2).bytes, 1).bytes, 1).n);
    if (i < 0 || m->values[i].input) {
      fail(r, BAD_GRAPH, NULL, "Output %.*s is not produced by any node", (int)length(name), name.p);
    } else if (!m->values[i].output) {
      Value *v = &m->values[i];
      v->output = true;
      v->io_type = r->how->narrow && declared >= 0 ? declared : v->t.type;
      *PUSH(m->outputs, m->noutputs) = i;
    }
  }
}

// onnx_import accepts an empty file, as NVIDIA's parser does.
bool onnx_import(Model *m, const void *bytes, size_t size, const Import *how) {
  Reader *r = &(Reader){.how = how, .m = m, .opset = 13, .malformed = size > INT32_MAX};
  Bytes file = {bytes, (const uint8_t *)bytes + size};
  Field f;
  EACH(f, file, 8) {
    Bytes domain = field(r, f.bytes, 1).bytes;
    if (equals(domain, "") || equals(domain, "ai.onnx")) r->opset = (int64_t)field(r, f.bytes, 2).n;
  }
  read_graph(r, field(r, file, 7).bytes);
  if (r->malformed) how->error(how->user, BAD_PROTOBUF, NULL, "Failed to parse the ONNX model.");
  return !r->malformed && !r->failed;
}

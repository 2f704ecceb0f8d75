// The ONNX parser and its refitter. The parser library only forwards to the two functions exported here.
#include "nvinfer.h"

typedef struct {
  Object o;
  int code, node;
  char *description, *name, *op_name;
} ParserError;

// Vector and Subgraph are std::vector and std::pair<std::vector<size_t>, bool> as libstdc++ lays them out.
typedef struct { void *begin, *end, *capacity; } Vector;
typedef struct { Vector nodes; bool supported; } Subgraph;

typedef struct {
  Object o;
  Network *network;
  Object *refitter;
  ParserError **errors;
  Subgraph *subgraphs;
  int nerrors, nsubgraphs;
  uint32_t flags;
} Parser;

static void add_error(void *user, int code, const Node *node, const char *description) {
  Parser *p = user;
  ParserError *e = *PUSH(p->errors, p->nerrors) = NEW(ParserError, IParserError, NULL, p, NULL);
  e->code = code;
  e->node = node ? node->o.index : -1;
  e->description = strdup(description);
  e->name = strdup(node ? node->name : "");
  e->op_name = strdup(node ? node->op_name : "");
  if (node) say(&p->o, LOG_ERROR, "While parsing node number %d [%s] \"%s\":", e->node, e->op_name, e->name);
  say(&p->o, LOG_ERROR, "%s", description);
}

static bool has_plugin(void *user, const char *name) {
  Parser *p = user;
  return !p->network || registry_has(p->network->builder->registry, name);
}

static bool import(Parser *p, Model *m, const void *bytes, size_t size, const char *path) {
  Import how = {path, LINE8, TRT_RTX, LINE8, has_plugin, add_error, p};
  return onnx_import(m, bytes, size, &how);
}

static bool parse(Parser *p, const void *bytes, size_t size, const char *path) {
  Network *n = p->network;
  const char *problem = n->model.nvalues ? "The network already holds a model" : LINE8 && !(n->flags & 1) ? "The network needs the EXPLICIT_BATCH flag" : NULL;
  if (problem) return add_error(p, BAD_VALUE, NULL, problem), false;
  n->parser = &p->o;
  n->broken = !import(p, &n->model, bytes, size, path);
  network_parsed(n);
  say(&p->o, LOG_VERBOSE, "Parsed %d nodes", n->model.nnodes);
  return !n->broken;
}

static bool from_file(Parser *p, const char *path, bool (*use)(Parser *, const void *, size_t, const char *)) {
  FILE *f = fopen(path, "rb");
  if (!f) return say(&p->o, LOG_ERROR, "Could not open file %s", path), false;
  long size = fseek(f, 0, SEEK_END) ? 0 : ftell(f);
  if (size < 0 || size > INT32_MAX) size = 0;
  char *bytes = fk_zalloc((size_t)size);
  rewind(f);
  bool ok = use(p, bytes, fread(bytes, 1, (size_t)size, f), path);
  fclose(f);
  free(bytes);
  return ok;
}

// MSVC's vector keeps a large block's address in the word before its storage.
#ifdef _WIN32
#define VECTOR_OFFSET(size) ((size) >= 4096 ? 32 : 0)
#else
#define VECTOR_OFFSET(size) ((void)(size), 0)
#endif

static void *vector_storage(size_t size) {
  char *block = fk_zalloc(size + VECTOR_OFFSET(size)), *storage = block + VECTOR_OFFSET(size);
  if (storage != block) ((void **)storage)[-1] = block;
  return storage;
}

static void vector_free(Vector *v) { free((char *)v->begin - VECTOR_OFFSET((char *)v->capacity - (char *)v->begin)); }

// partition splits only at the last node that an error names. Like NVIDIA's parser, it leaves other bad nodes
// inside subgraphs, and calls a subgraph supported only if it is the whole model.
static bool partition(Parser *p, const void *bytes, size_t size, const char *path) {
  int first = p->nerrors, bad = -1;
  bool ok = parse(p, bytes, size, path);
  for (int i = first; i < p->nerrors; i++) bad = p->errors[i]->node >= 0 ? p->errors[i]->node : bad;
  const Model *m = &p->network->model;
  Subgraph *open = NULL;
  p->nsubgraphs = 0;
  for (int i = 0; i < m->nnodes && (ok || bad >= 0); i++) {
    if (m->nodes[i].o.index == bad) {
      open = NULL;
      continue;
    }
    if (!open) {
      size_t *nodes = vector_storage((size_t)m->nnodes * sizeof *nodes);
      *(open = PUSH(p->subgraphs, p->nsubgraphs)) = (Subgraph){{nodes, nodes, nodes + m->nnodes}, ok};
    }
    size_t *end = open->nodes.end;
    *end = (size_t)m->nodes[i].o.index;
    open->nodes.end = end + 1;
  }
  return ok;
}

static void parser_destroy(void *object) {
  Parser *p = object;
  for (int i = 0; i < p->nsubgraphs; i++) vector_free(&p->subgraphs[i].nodes);
  free(p->subgraphs);
  free(p->errors);
}

EXPORT void *fake_create_parser(void *network, void *logger) {
  Parser *p = NEW(Parser, IParser, "parser", IMPL(network), parser_destroy);
  p->network = IMPL(network);
  p->o.logger = callback(logger);
  p->flags = LINE8 ? 0 : 1;
  return p;
}

bool IParser_parse(Parser *self, const void *bytes, size_t size, const char *path) {
  ENTER(self, false);
  return parse(self, bytes, size, path);
}

bool IParser_parseFromFile(Parser *self, const char *path, UNUSED int verbosity) {
  ENTER(self, false);
  return from_file(self, path, parse);
}

bool IParser_supportsModelV2(Parser *self, const void *bytes, size_t size, const char *path) {
  ENTER(self, false);
  return partition(self, bytes, size, path);
}

// The caller frees the vectors, with operator delete or free.
bool IParser_supportsModel(Parser *self, const void *bytes, size_t size, Vector *out, const char *path) {
  ENTER(self, false);
  if (out->begin != out->end) fk_violation("supportsModel: the collection is not an empty std::vector");
  bool ok = partition(self, bytes, size, path);
  if (!self->nsubgraphs) return ok;
  size_t used = (size_t)self->nsubgraphs * sizeof(Subgraph);
  char *begin = memcpy(vector_storage(used), self->subgraphs, used);
  *out = (Vector){begin, begin + used, begin + used};
  free(self->subgraphs);
  self->subgraphs = NULL;
  self->nsubgraphs = 0;
  return ok;
}

static Subgraph *subgraph(Parser *p, int64_t i) {
  if (i >= 0 && i < p->nsubgraphs) return &p->subgraphs[i];
  fk_violation("IParser: subgraph %lld is out of range", (long long)i);
  return NULL;
}

bool IParser_isSubgraphSupported(Parser *self, int64_t i) {
  ENTER(self, false);
  return subgraph(self, i) && self->subgraphs[i].supported;
}

int64_t *IParser_getSubgraphNodes(Parser *self, int64_t i, int64_t *length) {
  ENTER(self, NULL);
  Subgraph *s = subgraph(self, i);
  *length = s ? (int64_t *)s->nodes.end - (int64_t *)s->nodes.begin : 0;
  return s ? s->nodes.begin : NULL;
}

bool IParser_supportsOperator(Parser *self, const char *name) {
  ENTER(self, false);
  return onnx_operator(name) >= 0 && !(TRT_RTX && onnx_operator(name) == OP_NONZERO);
}

void *IParser_getError(Parser *self, int i) {
  ENTER(self, NULL);
  if (i >= 0 && i < self->nerrors) return self->errors[i];
  fk_violation("getError: index %d is out of range", i);
  return NULL;
}

void *IParser_getUsedVCPluginLibraries(Parser *self, int64_t *count) {
  ENTER(self, NULL);
  *count = 0;
  return NULL;
}

static void delete(Parser *self, UNUSED unsigned flags) {
#ifdef _WIN32
  if (flags != 1) fk_violation("the parser's destructor was called with the flags %u: 1 deletes", flags);
#endif
  object_destroy(&self->o);
}

void IParser_delete(Parser *self, unsigned flags) { delete(self, flags); }
void IParser_destroy(Parser *self) { object_destroy(&self->o); }
FLAGS(IParser, Parser, flags, ENUM_MASK_OnnxParserFlag)
GETTER(IParser_getNbSubgraphs, Parser, int64_t, self->nsubgraphs)
GETTER(IParser_getNbErrors, Parser, int, self->nerrors)
GETTER(IParser_clearErrors, Parser, int, self->nerrors = 0)
GETTER(IParser_setBuilderConfig, Parser, bool, true)

GETTER(IParserError_code, ParserError, int, self->code)
GETTER(IParserError_desc, ParserError, const char *, self->description)
GETTER(IParserError_file, ParserError, const char *, "onnx.c")
GETTER(IParserError_line, ParserError, int, 1)
GETTER(IParserError_func, ParserError, const char *, "onnx_import")
GETTER(IParserError_node, ParserError, int, self->node)
GETTER(IParserError_nodeName, ParserError, const char *, self->name)
GETTER(IParserError_nodeOperator, ParserError, const char *, self->op_name)
GETTER(IParserError_localFunctionStack, ParserError, void *, NULL)
GETTER(IParserError_localFunctionStackSize, ParserError, int, 0)

#if !LINE8
EXPORT void *fake_create_parser_refitter(void *refitter, void *logger) {
  Parser *p = NEW(Parser, IParserRefitter, "parser refitter", IMPL(refitter), parser_destroy);
  p->refitter = IMPL(refitter);
  p->o.logger = callback(logger);
  return p;
}

// refit also refits the engine, as NVIDIA's does.
static bool refit(Parser *p, const void *bytes, size_t size, const char *path) {
  Model m = {0};
  int first = p->nerrors;
  bool ok = import(p, &m, bytes, size, path);
  for (Value *v = m.values; ok && v < m.values + m.nvalues; v++)
    if (v->constant && refitter_wants(p->refitter, v->name)) ok = refitter_set(p->refitter, v->name, (Weights){v->t.type, v->t.data, volume(&v->t.shape)}, -1);
  ok = ok && refitter_refit(p->refitter);
  if (!ok && p->nerrors == first) add_error(p, REFIT_FAILED, NULL, "The model's weights do not refit the engine");
  model_free(&m);
  return ok;
}

bool IParserRefitter_refitFromBytes(Parser *self, const void *bytes, size_t size, const char *path) {
  ENTER(self, false);
  return refit(self, bytes, size, path);
}

bool IParserRefitter_refitFromFile(Parser *self, const char *path) {
  ENTER(self, false);
  return from_file(self, path, refit);
}

void *IParserRefitter_getError(Parser *self, int i) { return IParser_getError(self, i); }
void IParserRefitter_delete(Parser *self, unsigned flags) { delete(self, flags); }
GETTER(IParserRefitter_getNbErrors, Parser, int, self->nerrors)
GETTER(IParserRefitter_clearErrors, Parser, int, self->nerrors = 0)
#endif

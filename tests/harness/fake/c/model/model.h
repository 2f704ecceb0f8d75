// A model as the fake holds it, and the interpreter that runs it. Nothing here depends on the release.
#ifndef FAKE_MODEL_H
#define FAKE_MODEL_H

#include "../driver/driver.h"

// TensorRT's DataType, which is numbered alike in every release.
enum { FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4, E8M0 };
// The first values of TensorFormat.
enum { LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, FORMATS };
// The parser's ErrorCode.
enum { BAD_PROTOBUF = 3, BAD_VALUE, BAD_GRAPH, BAD_NODE, UNSUPPORTED_GRAPH, UNSUPPORTED_NODE, REFIT_FAILED = 14 };
enum {
  OP_IDENTITY, OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_NEG, OP_ABS, OP_RELU, OP_MATMUL, OP_GEMM, OP_CAST, OP_CONSTANT,
  OP_GATHER, OP_RESHAPE, OP_SHAPE, OP_NONZERO, OP_SOFTMAX, OP_REDUCESUM, OP_POW,
  OP_REDUCEMAX, OP_FLATTEN, OP_QUANTIZE, OP_DEQUANTIZE, OP_TENSORSCATTER, OP_CONCAT, OP_ISNAN, OP_WHERE, OP_GREATER,
  OP_PLUGIN, // Any operator with a registered creator. It copies its first input or, if named SwapHalves..., swaps its halves.
};
enum { MAX_RANK = 8 };

typedef struct {
  int64_t rank, d[MAX_RANK]; // -1 is unknown.
} Shape;

typedef struct {
  int type;
  Shape shape;
  char *data; // Null while unknown.
  bool owned;
} Tensor;

typedef struct {
  char *name, *dim_names[MAX_RANK];
  Tensor t;
  int io_type, format;
  bool input, output, constant;
  bool for_shape; // Its contents decide a shape.
  bool missing;   // A weight that was stripped and not yet refitted.
} Value;

typedef struct {
  int32_t op, nin, in[3], out;
  int32_t index; // In the file.
  int32_t axis, to, trans_a, trans_b, keep_dims, noop, allow_zero, start, end, flatten;
  int32_t swap, workspace; // Of a plugin.
  float alpha, beta;
  Shape axes;
} Operation;

typedef struct {
  char *name, *op_name;
  Operation o;
} Node;

typedef struct {
  char *name;
  Value *values;
  Node *nodes;
  int *inputs, *outputs, *buckets;
  int nvalues, nnodes, ninputs, noutputs, nbuckets;
} Model;

#define PUSH(array, count) ((array) = grow((array), (count), sizeof *(array)), &(array)[(count)++])

// These short names are exported by the driver library, where they must not meet anyone else's.
#define grow fk_grow
#define text fk_text
#define get fk_get
#define put fk_put
#define lanes fk_lanes
#define volume fk_volume
#define strides fk_strides
#define transfer fk_transfer
#define evaluate fk_evaluate

// tensor.c
void *grow(void *array, int count, size_t size);
char *text(const char *format, ...) PRINTF(1);
const char *shape_text(const Shape *s, char buffer[200]);
int type_bits(int type);
int64_t volume(const Shape *s);
size_t byte_size(int type, const Shape *s);
long double get(int type, const void *data, int64_t i);
void put(int type, void *data, int64_t i, long double x);
int lanes(int format);
Shape strides(const Shape *s, int format);
size_t io_size(const Value *v, const Shape *s);
void transfer(const Value *v, Tensor *t, void *io, bool to_io);
int model_find(const Model *m, const char *name);
int model_add(Model *m, char *name);
void model_free(Model *m);
bool is_weight(const Value *v);
bool model_uses(const Model *m, int op);

// ops.c
typedef enum { SHAPES, BOUNDS, DATA } Goal; // BOUNDS takes the largest shape where data would decide.
Tensor *tensors_new(const Model *m);
void tensors_free(const Model *m, Tensor *t);
const char *evaluate_node(const Model *m, const Operation *o, Tensor *t, Goal goal);
const char *evaluate(const Model *m, Tensor *t, Goal goal, const Node **failed);

// onnx.c
typedef struct {
  const char *path;
  bool narrow, no_nonzero, first_error_only;
  bool (*has_plugin)(void *user, const char *name);
  void (*error)(void *user, int code, const Node *node, const char *text); // node may be null.
  void *user;
} Import;

int onnx_operator(const char *name);
bool onnx_import(Model *m, const void *bytes, size_t size, const Import *how);

#endif

// A parsed network, with one layer for each node and one tensor for each value.
#include "nvinfer.h"

static void network_destroy(void *p) {
  Network *n = p;
  model_free(&n->model);
  free(n->tensors);
  free(n->layers);
}

Network *network_new(Builder *b, uint32_t flags) {
  Network *n = NEW(Network, VNetworkDefinition, "network", b, network_destroy);
  n->builder = b;
  n->flags = flags;
  n->model.name = strdup("Unnamed Network 0");
  set_recorder(&n->o, b->o.recorder.object);
  return n;
}

void network_parsed(Network *n) {
  n->tensors = fk_zalloc((size_t)n->model.nvalues * sizeof *n->tensors);
  n->layers = fk_zalloc((size_t)n->model.nnodes * sizeof *n->layers);
  for (int i = 0; i < n->model.nnodes; i++) {
    Node *node = &n->model.nodes[i];
    if (*node->name) continue;
    free(node->name);
    node->name = text("(Unnamed Layer* %d) [%s]", i, node->op_name);
  }
}

bool network_strongly_typed(UNUSED const Network *n) {
#if WEAKLY_TYPED_LINE && !LINE8
  return n->flags & BIT(ENUM_NetworkDefinitionCreationFlag_kSTRONGLY_TYPED);
#else
  return !LINE8;
#endif
}

NetworkTensor *network_tensor(Network *n, int index) {
  if (index < 0) return NULL;
  if (!n->tensors[index]) {
    NetworkTensor *t = n->tensors[index] = NEW(NetworkTensor, VTensor, NULL, n, NULL);
    t->network = n;
    t->index = index;
    t->formats = BIT(LINEAR);
  }
  return n->tensors[index];
}

static void *tensor(Network *n, int index) {
  NetworkTensor *t = network_tensor(n, index);
  return PUBLIC(t);
}

#define VALUE(x) ((x)->network->model.values[(x)->index])
#define NODE(x) ((x)->network->model.nodes[(x)->index])

static int layer_type(int op);

RECORDER(VNetworkDefinition)
STRING_PROPERTY(VNetworkDefinition, Name, Network, model.name)
GETTER(VNetworkDefinition_getNbLayers, Network, int, self->model.nnodes)
GETTER(VNetworkDefinition_getNbInputs, Network, int, self->model.ninputs)
GETTER(VNetworkDefinition_getNbOutputs, Network, int, self->model.noutputs)
GETTER(VNetworkDefinition_getFlags, Network, uint32_t, self->flags)
GETTER(VNetworkDefinition_getBuilder, Network, void *, PUBLIC(self->builder))
GETTER(VNetworkDefinition_hasImplicitBatchDimension, Network, bool, LINE8 && !(self->flags & 1))

bool VNetworkDefinition_getFlag(Network *self, int flag) {
  ENTER(self, false);
  return is_flag(&self->o, flag, ENUM_MASK_NetworkDefinitionCreationFlag) && self->flags & BIT(flag);
}

void *VNetworkDefinition_getInput(Network *self, int i) {
  ENTER(self, NULL);
  REQUIRE(self, i >= 0 && i < self->model.ninputs, NULL, "getInput: index %d is out of range", i);
  return tensor(self, self->model.inputs[i]);
}

void *VNetworkDefinition_getOutput(Network *self, int i) {
  ENTER(self, NULL);
  REQUIRE(self, i >= 0 && i < self->model.noutputs, NULL, "getOutput: index %d is out of range", i);
  return tensor(self, self->model.outputs[i]);
}

void *VNetworkDefinition_getLayer(Network *self, int i) {
  ENTER(self, NULL);
  REQUIRE(self, i >= 0 && i < self->model.nnodes, NULL, "getLayer: index %d is out of range", i);
  if (!self->layers[i]) {
    Layer *l = self->layers[i] = NEW(Layer, VLayer, NULL, self, NULL);
    l->network = self;
    l->index = i;
    l->precision = l->output_type = l->device_type = -1;
    bool constant = NODE(l).o.op == OP_CONSTANT;
    if (constant || layer_type(NODE(l).o.op) == ENUM_LayerType_kELEMENTWISE)
      l->o.pub.kind = object_new(sizeof(Object), constant ? vtable_VConstantLayer : vtable_VElementWiseLayer, NULL, &l->o, NULL);
  }
  return PUBLIC(self->layers[i]);
}

void VNetworkDefinition_markOutput(Network *self, void *public) {
  ENTER(self);
  NetworkTensor *t = IMPL(public);
  REQUIRE(self, !VALUE(t).input && !VALUE(t).output, (void)0, "markOutput: %s is already an input or output", VALUE(t).name);
  VALUE(t).output = true;
  VALUE(t).io_type = VALUE(t).t.type;
  *PUSH(self->model.outputs, self->model.noutputs) = t->index;
}

void VNetworkDefinition_unmarkOutput(Network *self, void *public) {
  ENTER(self);
  NetworkTensor *t = IMPL(public);
  int kept = 0;
  for (int i = 0; i < self->model.noutputs; i++)
    if (self->model.outputs[i] != t->index) self->model.outputs[kept++] = self->model.outputs[i];
  self->model.noutputs = kept;
  VALUE(t).output = false;
}

GETTER(VTensor_getName, NetworkTensor, const char *, VALUE(self).name)
GETTER(VTensor_getDimensions, NetworkTensor, Dims, to_dims(&VALUE(self).t.shape))
GETTER(VTensor_getType, NetworkTensor, int, VALUE(self).input || VALUE(self).output ? VALUE(self).io_type : VALUE(self).t.type)
GETTER(VTensor_isNetworkInput, NetworkTensor, bool, VALUE(self).input)
GETTER(VTensor_isNetworkOutput, NetworkTensor, bool, VALUE(self).output)
GETTER(VTensor_isShapeTensor, NetworkTensor, bool, VALUE(self).for_shape)
GETTER(VTensor_isExecutionTensor, NetworkTensor, bool, !VALUE(self).for_shape || VALUE(self).output)
GETTER(VTensor_getLocation, NetworkTensor, int, VALUE(self).for_shape && VALUE(self).input)
GETTER(VTensor_dynamicRangeIsSet, NetworkTensor, bool, self->has_range)
GETTER(VTensor_getDynamicRangeMin, NetworkTensor, float, self->low)
GETTER(VTensor_getDynamicRangeMax, NetworkTensor, float, self->high)
PROPERTY(VTensor, AllowedFormats, NetworkTensor, uint32_t, formats)

#define REQUIRE_WEAK(self, result) REQUIRE(self, !network_strongly_typed((self)->network), result, "%s: not allowed in a strongly typed network", __func__)

void VTensor_setType(NetworkTensor *self, int type) {
  ENTER(self);
  REQUIRE_WEAK(self, (void)0);
  if (is_flag(&self->o, type, ENUM_MASK_DataType)) VALUE(self).io_type = type;
}

void VTensor_setDimensions(NetworkTensor *self, DimsArg dims) {
  ENTER(self);
  REQUIRE(self, VALUE(self).input && DIMS_ARG(dims)->rank == VALUE(self).t.shape.rank, (void)0, "setDimensions: not an input of that rank");
  VALUE(self).t.shape = to_shape(DIMS_ARG(dims));
}

const char *VTensor_getDimensionName(NetworkTensor *self, int i) {
  ENTER(self, NULL);
  REQUIRE(self, i >= 0 && i < VALUE(self).t.shape.rank, NULL, "getDimensionName: index %d is out of range", i);
  return VALUE(self).dim_names[i];
}

bool VTensor_setDynamicRange(NetworkTensor *self, float low, float high) {
  ENTER(self, false);
  REQUIRE_WEAK(self, false);
  REQUIRE(self, low <= high && high - low < 1e38f, false, "setDynamicRange: the range must be finite and ordered");
  self->low = low;
  self->high = high;
  return self->has_range = true;
}

void VTensor_resetDynamicRange(NetworkTensor *self) {
  ENTER(self);
  self->has_range = false;
}

static int layer_type(int op) {
  switch (op) {
  case OP_ADD: case OP_SUB: case OP_MUL: case OP_DIV: case OP_POW: case OP_GREATER: return ENUM_LayerType_kELEMENTWISE;
  case OP_NEG: case OP_ABS: case OP_ISNAN: return ENUM_LayerType_kUNARY;
  case OP_WHERE: return ENUM_LayerType_kSELECT;
  case OP_RELU: return ENUM_LayerType_kACTIVATION;
  case OP_MATMUL: case OP_GEMM: return ENUM_LayerType_kMATRIX_MULTIPLY;
  case OP_CAST: return ENUM_LayerType_kCAST;
  case OP_CONSTANT: return ENUM_LayerType_kCONSTANT;
  case OP_GATHER: return ENUM_LayerType_kGATHER;
  case OP_RESHAPE: case OP_FLATTEN: return ENUM_LayerType_kSHUFFLE;
  case OP_SHAPE: return ENUM_LayerType_kSHAPE;
  case OP_NONZERO: return ENUM_LayerType_kNON_ZERO;
  case OP_SOFTMAX: return ENUM_LayerType_kSOFTMAX;
  case OP_REDUCESUM: case OP_REDUCEMAX: return ENUM_LayerType_kREDUCE;
  case OP_QUANTIZE: return ENUM_LayerType_kQUANTIZE;
  case OP_DEQUANTIZE: return ENUM_LayerType_kDEQUANTIZE;
  case OP_PLUGIN: return ENUM_LayerType_kPLUGIN_V2;
  default: return ENUM_LayerType_kIDENTITY;
  }
}

STRING_PROPERTY(VLayer, Metadata, Layer, metadata)
STRING_PROPERTY(VLayer, Name, Layer, network->model.nodes[self->index].name)
GETTER(VLayer_getType, Layer, int, layer_type(NODE(self).o.op))
GETTER(VLayer_getNbInputs, Layer, int, NODE(self).o.nin)
GETTER(VLayer_getNbOutputs, Layer, int, 1)
GETTER(VLayer_getPrecision, Layer, int, self->precision < 0 ? FLOAT : self->precision)
GETTER(VLayer_precisionIsSet, Layer, bool, self->precision >= 0)
GETTER(VLayer_outputTypeIsSet, Layer, bool, self->output_type >= 0)
GETTER(VLayer_getOutputType, Layer, int, self->output_type < 0 ? self->network->model.values[NODE(self).o.out].t.type : self->output_type)
GETTER(VLayer_resetPrecision, Layer, int, self->precision = -1)
GETTER(VLayer_resetOutputType, Layer, int, self->output_type = -1)

void *VLayer_getInput(Layer *self, int i) {
  ENTER(self, NULL);
  return i >= 0 && i < NODE(self).o.nin ? tensor(self->network, NODE(self).o.in[i]) : NULL;
}

void *VLayer_getOutput(Layer *self, int i) {
  ENTER(self, NULL);
  return i ? NULL : tensor(self->network, NODE(self).o.out);
}

void VLayer_setPrecision(Layer *self, int type) {
  ENTER(self);
  REQUIRE_WEAK(self, (void)0);
  if (is_flag(&self->o, type, ENUM_MASK_DataType)) self->precision = type;
}

void VLayer_setOutputType(Layer *self, int i, int type) {
  ENTER(self);
  REQUIRE_WEAK(self, (void)0);
  REQUIRE(self, i == 0, (void)0, "setOutputType: index %d is out of range", i);
  if (is_flag(&self->o, type, ENUM_MASK_DataType)) self->output_type = type;
}

int VElementWiseLayer_getOperation(Object *self) {
  ENTER(self, 0);
  switch (NODE((Layer *)self->holds[0]).o.op) {
  case OP_SUB: return ENUM_ElementWiseOperation_kSUB;
  case OP_MUL: return ENUM_ElementWiseOperation_kPROD;
  case OP_DIV: return ENUM_ElementWiseOperation_kDIV;
  case OP_POW: case OP_GREATER: return ENUM_ElementWiseOperation_kPOW;
  default: return ENUM_ElementWiseOperation_kSUM;
  }
}

Weights VConstantLayer_getWeights(Object *self) {
  ENTER(self, (Weights){0});
  const Layer *l = (Layer *)self->holds[0];
  const Tensor *t = &l->network->model.values[NODE(l).o.out].t;
  return (Weights){t->type, t->data, volume(&t->shape)};
}

/* Creating tensors, and checking that tensors and nodes are safe for an engine to read.
 *
 * Version 2 of a tensor starts as version 1 does, so the common fields are read through v1. */
#include "provider.h"

uint32_t qp_element_size(Qnn_DataType_t type) {
  switch (type) {
    case QNN_DATATYPE_INT_8:
    case QNN_DATATYPE_UINT_8:
    case QNN_DATATYPE_SFIXED_POINT_8:
    case QNN_DATATYPE_UFIXED_POINT_8:
    case QNN_DATATYPE_BOOL_8: return 1;
    case QNN_DATATYPE_INT_16:
    case QNN_DATATYPE_UINT_16:
    case QNN_DATATYPE_FLOAT_16:
    case QNN_DATATYPE_SFIXED_POINT_16:
    case QNN_DATATYPE_UFIXED_POINT_16: return 2;
    case QNN_DATATYPE_INT_32:
    case QNN_DATATYPE_UINT_32:
    case QNN_DATATYPE_FLOAT_32:
    case QNN_DATATYPE_SFIXED_POINT_32:
    case QNN_DATATYPE_UFIXED_POINT_32: return 4;
    case QNN_DATATYPE_INT_64:
    case QNN_DATATYPE_UINT_64:
    case QNN_DATATYPE_FLOAT_64: return 8;
    default: return 0;
  }
}

uint64_t qp_byte_size(Qnn_DataType_t type, uint32_t rank, const uint32_t *dimensions) {
  uint64_t size = qp_element_size(type);
  for (uint32_t axis = 0; axis < rank; axis++)
    if (__builtin_mul_overflow(size, dimensions[axis], &size)) return UINT64_MAX;
  return size;
}

uint32_t qp_tensor_id(const char *name) {
  uint32_t hash = 2166136261u; /* FNV-1a */
  for (; *name; name++) hash = (hash ^ (uint8_t)*name) * 16777619u;
  return hash ? hash : 1;
}

bool qp_has_known_version(const Qnn_Tensor_t *tensor) {
  return tensor->version == QNN_TENSOR_VERSION_1 || tensor->version == QNN_TENSOR_VERSION_2;
}

bool qp_is_dynamic(const Qnn_Tensor_t *tensor, uint32_t axis) {
  return tensor->version == QNN_TENSOR_VERSION_2 && tensor->v2.isDynamicDimensions &&
         tensor->v2.isDynamicDimensions[axis];
}

/* What is wrong with a tensor, and whether that is a mistake or only not offered. */
typedef struct {
  qp_code code;
  const char *cause;
} fault;

#define NO_FAULT ((fault){QNN_SUCCESS, NULL})
#define INVALID(cause) ((fault){QNN_TENSOR_ERROR_INVALID_TENSOR_PARAM, cause})
#define UNSUPPORTED(cause) ((fault){QNN_TENSOR_ERROR_UNSUPPORTED_TENSOR_PARAM, cause})

static fault check_axis(const Qnn_TensorV1_t *tensor, int32_t axis, uint32_t count, const void *scales) {
  if (axis < 0 || (uint32_t)axis >= tensor->rank) return INVALID("its quantization axis is not one of its axes");
  if (!scales || count != tensor->dimensions[axis])
    return INVALID("it needs one scale for each index of its quantization axis");
  return NO_FAULT;
}

static fault check_quantization(const Qnn_TensorV1_t *tensor) {
  const Qnn_QuantizeParams_t *q = &tensor->quantizeParams;
  if (q->encodingDefinition != QNN_DEFINITION_DEFINED) return NO_FAULT;
  switch (q->quantizationEncoding) {
    case QNN_QUANTIZATION_ENCODING_UNDEFINED:
    case QNN_QUANTIZATION_ENCODING_SCALE_OFFSET:
    case QNN_QUANTIZATION_ENCODING_BW_SCALE_OFFSET: return NO_FAULT;
    case QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET: {
      const Qnn_AxisScaleOffset_t *e = &q->axisScaleOffsetEncoding;
      return check_axis(tensor, e->axis, e->numScaleOffsets, e->scaleOffset);
    }
    case QNN_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET: {
      const Qnn_BwAxisScaleOffset_t *e = &q->bwAxisScaleOffsetEncoding;
      return check_axis(tensor, e->axis, e->numElements, e->scales);
    }
    default:
      return UNSUPPORTED("its quantization encoding is not offered; use one scale, or one for each index of an axis");
  }
}

static fault check_sparsity(const Qnn_Tensor_t *tensor) {
  if (tensor->v1.dataFormat == QNN_TENSOR_DATA_FORMAT_DENSE) return NO_FAULT;
  if (tensor->v1.dataFormat != QNN_TENSOR_DATA_FORMAT_SPARSE)
    return UNSUPPORTED("only the DENSE and SPARSE formats are offered");
  if (tensor->version != QNN_TENSOR_VERSION_2) return INVALID("a sparse tensor must be of version 2");
  if (tensor->v2.type != QNN_TENSOR_TYPE_NATIVE)
    return INVALID("a sparse tensor must be NATIVE; use CreateSparse and SparseToDense");
  const Qnn_SparseParams_t *sparse = &tensor->v2.sparseParams;
  if (sparse->type != QNN_SPARSE_LAYOUT_HYBRID_COO) return INVALID("its sparse layout must be HYBRID_COO");
  if (!sparse->hybridCoo.numSparseDimensions || sparse->hybridCoo.numSparseDimensions > tensor->v2.rank)
    return INVALID("numSparseDimensions must lie between 1 and its rank");
  return NO_FAULT;
}

static bool is_fetched(const Qnn_Tensor_t *tensor) {
  return tensor->version == QNN_TENSOR_VERSION_2 && tensor->v2.memType == QNN_TENSORMEMTYPE_RETRIEVE_RAW;
}

static fault check_constant(const Qnn_Tensor_t *tensor) {
  const Qnn_TensorV1_t *v1 = &tensor->v1;
  for (uint32_t axis = 0; axis < v1->rank; axis++)
    if (qp_is_dynamic(tensor, axis)) return INVALID("a STATIC tensor cannot have a dynamic size");
  if (is_fetched(tensor)) return NO_FAULT;
  if (v1->memType != QNN_TENSORMEMTYPE_RAW) return UNSUPPORTED("a STATIC tensor's memType must be RAW or RETRIEVE_RAW");
  uint64_t size = qp_byte_size(v1->dataType, v1->rank, v1->dimensions);
  if (size && !v1->clientBuf.data) return INVALID("a STATIC tensor needs its data now");
  if (v1->clientBuf.dataSize < size) return INVALID("clientBuf.dataSize is less than its type and dimensions take");
  return NO_FAULT;
}

static fault check_tensor(const Qnn_Tensor_t *tensor) {
  if (!qp_has_known_version(tensor)) return INVALID("its version must be 1 or 2; start from QNN_TENSOR_INIT");
  const Qnn_TensorV1_t *v1 = &tensor->v1;
  if (v1->type == QNN_TENSOR_TYPE_NULL) return NO_FAULT;
  if (v1->type > QNN_TENSOR_TYPE_OPTIONAL_APP_READWRITE) return INVALID("its type is not set");
  if (v1->type > QNN_TENSOR_TYPE_NULL) return UNSUPPORTED("UPDATEABLE and OPTIONAL tensors are not offered");
  if (v1->dataType == QNN_DATATYPE_BFLOAT_16 || v1->dataType == QNN_DATATYPE_SFIXED_POINT_4 ||
      v1->dataType == QNN_DATATYPE_UFIXED_POINT_4)
    return UNSUPPORTED("bfloat16 and packed 4-bit types are not offered");
  if (!qp_element_size(v1->dataType)) return INVALID("its dataType is not one that a tensor can have");
  if (v1->rank > QP_MAX_RANK) return UNSUPPORTED("it has more than 16 axes");
  if (v1->rank && !v1->dimensions) return INVALID("it has a rank but no dimensions");
  for (uint32_t axis = 0; axis < v1->rank; axis++)
    if (tensor->version == QNN_TENSOR_VERSION_2 && !v1->dimensions[axis]) return INVALID("one of its dimensions is 0");
  fault found = check_quantization(v1);
  if (!found.code) found = check_sparsity(tensor);
  if (!found.code && v1->type == QNN_TENSOR_TYPE_STATIC) found = check_constant(tensor);
  return found;
}

static const char *name_of(const Qnn_Tensor_t *tensor) {
  return qp_has_known_version(tensor) && tensor->v1.name ? tensor->v1.name : "";
}

static qp_code check_operand(const void *about, qp_code code, const Qnn_OpConfigV1_t *node, const Qnn_Tensor_t *tensor,
                             bool complete) {
  fault found = complete || !qp_has_known_version(tensor) ? check_tensor(tensor) : NO_FAULT;
  if (!found.code) return QNN_SUCCESS;
  return qp_fail(about, complete ? code : QNN_GRAPH_ERROR_INVALID_TENSOR, "Node '%s' (%s) has a bad tensor '%s': %s.",
                 node->name, node->typeName, name_of(tensor), found.cause);
}

qp_code qp_check_node(const void *about, qp_code code, const Qnn_OpConfig_t *config, bool complete) {
  if (config->version != QNN_OPCONFIG_VERSION_1)
    return qp_fail(about, code, "An op config's version must be 1; start from QNN_OPCONFIG_INIT.");
  const Qnn_OpConfigV1_t *node = &config->v1;
  if (!node->packageName || !node->typeName || (node->numOfParams && !node->params) ||
      (node->numOfInputs && !node->inputTensors) || (node->numOfOutputs && !node->outputTensors))
    return qp_fail(about, code, "Node '%s' has NULL for its package, its type, or an array that has entries.",
                   node->name);
  qp_code found = QNN_SUCCESS;
  for (uint32_t i = 0; !found && i < node->numOfInputs; i++)
    found = check_operand(about, code, node, &node->inputTensors[i], complete);
  for (uint32_t i = 0; !found && i < node->numOfOutputs; i++)
    found = check_operand(about, code, node, &node->outputTensors[i], complete);
  for (uint32_t i = 0; !found && i < node->numOfParams; i++) {
    const Qnn_Param_t *param = &node->params[i];
    if (!param->name || param->paramType > QNN_PARAMTYPE_TENSOR)
      found = qp_fail(about, code, "Parameter %u of node '%s' has no name or no paramType.", i, node->name);
    else if (param->paramType == QNN_PARAMTYPE_TENSOR)
      found = check_operand(about, code, node, &param->tensorParam, complete);
  }
  return found;
}

static fault check_new_tensor(const Qnn_Tensor_t *tensor, bool of_graph) {
  fault found = check_tensor(tensor);
  if (found.code) return found;
  Qnn_TensorType_t type = tensor->v1.type;
  if (!*name_of(tensor)) return INVALID("it needs a name");
  if (type == QNN_TENSOR_TYPE_NATIVE && !of_graph) return INVALID("a context's tensor cannot be NATIVE");
  if (type == QNN_TENSOR_TYPE_APP_READWRITE)
    return of_graph ? INVALID("a graph's tensor cannot be APP_READWRITE") : UNSUPPORTED("APP_READWRITE is not offered");
  bool gets_data_later = type != QNN_TENSOR_TYPE_STATIC && type != QNN_TENSOR_TYPE_NULL;
  if (gets_data_later && tensor->v1.memType == QNN_TENSORMEMTYPE_RAW && tensor->v1.clientBuf.data)
    return INVALID("only a STATIC tensor is created with data; set clientBuf afterwards");
  const Qnn_TensorRetrieveRaw_t *source = is_fetched(tensor) ? tensor->v2.retrieveRaw : NULL;
  if (is_fetched(tensor) &&
      (type != QNN_TENSOR_TYPE_STATIC || !source || !source->getTensorData || !source->freeTensorData))
    return INVALID("RETRIEVE_RAW is for STATIC tensors, and needs both callbacks");
  return NO_FAULT;
}

static qp_code add(qp_context *context, qp_graph *graph, Qnn_Tensor_t *tensor) {
  fault found = check_new_tensor(tensor, graph != NULL);
  if (found.code)
    return qp_fail(context, found.code, "Tensor '%s' cannot be created: %s.", name_of(tensor), found.cause);
  tensor->v1.id = qp_tensor_id(tensor->v1.name);
  qp_call call = {0};
  if (!is_fetched(tensor))
    return QP_ASK(context, &call, add_tensor, context->inner, graph ? graph->inner : NULL, tensor);

  const Qnn_TensorRetrieveRaw_t *source = tensor->v2.retrieveRaw;
  Qnn_GraphHandle_t graph_handle = graph ? graph->object.handle : NULL;
  uint32_t id = tensor->v2.id;
  Qnn_Tensor_t fetched = *tensor;
  fetched.v2.memType = QNN_TENSORMEMTYPE_RAW;
  fetched.v2.clientBuf = (Qnn_ClientBuffer_t)QNN_CLIENT_BUFFER_INIT;
  if (source->getTensorData(context->object.handle, graph_handle, id, &fetched.v2.clientBuf))
    return qp_fail(context, QNN_TENSOR_ERROR_INVALID_TENSOR_PARAM, "getTensorData failed for '%s'.", tensor->v2.name);
  qp_code code = add(context, graph, &fetched);
  source->freeTensorData(context->object.handle, graph_handle, id);
  tensor->v2.id = fetched.v2.id;
  return code;
}

static qp_code create(qp_context *context, qp_graph *graph, Qnn_Tensor_t *tensor) {
  if (!tensor) return qp_null_argument(context, QNN_TENSOR_ERROR_INVALID_TENSOR_PARAM, "the tensor");
  if (context->loaded || (graph && qp_is_finalized(graph)))
    return qp_fail(context,
                   context->loaded ? QNN_COMMON_ERROR_OPERATION_NOT_PERMITTED : QNN_GRAPH_ERROR_GRAPH_FINALIZED,
                   "Tensor '%s' comes too late: what is finalized or loaded cannot change.", name_of(tensor));
  return add(context, graph, tensor);
}

Qnn_ErrorHandle_t qp_tensorCreateGraphTensor(Qnn_GraphHandle_t handle, Qnn_Tensor_t *tensor) {
  qp_graph *graph = qp_hold(handle, QP_GRAPH);
  if (!graph) return qp_bad_handle(QNN_TENSOR_ERROR_INVALID_HANDLE, QP_GRAPH);
  qp_code code = create((qp_context *)graph->object.parent, graph, tensor);
  qp_drop(graph);
  return code;
}

Qnn_ErrorHandle_t qp_tensorCreateContextTensor(Qnn_ContextHandle_t handle, Qnn_Tensor_t *tensor) {
  qp_context *context = qp_hold(handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_TENSOR_ERROR_INVALID_HANDLE, QP_CONTEXT);
  qp_code code = create(context, NULL, tensor);
  qp_drop(context);
  return code;
}

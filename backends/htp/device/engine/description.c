#include "description.h"

#include "text.h"

/* What a tensor points to, in one block that starts at its `dimensions`. */
typedef struct details {
  uint32_t dimensions[QK_MAX_RANK];
  uint8_t dynamic[QK_MAX_RANK];
  Qnn_ScaleOffset_t encodings[];
} details;

char *qk_copy_text(const char *text) {
  char *copy = qp_platform_allocate(qk_length(text) + 1);
  return copy ? qk_copy(copy, text, qk_length(text)) : NULL;
}

static Qnn_QuantizeParams_t quantization(const qk_port *port, Qnn_ScaleOffset_t *pairs) {
  for (size_t i = 0; i < port->encoding_count; i++)
    pairs[i] = (Qnn_ScaleOffset_t){(float)port->encodings[i].scale, (int32_t)port->encodings[i].offset};
  if (!port->encoding_count) return (Qnn_QuantizeParams_t)QNN_QUANTIZE_PARAMS_INIT;
  if (port->encoding_axis < 0)
    return (Qnn_QuantizeParams_t){QNN_DEFINITION_DEFINED, QNN_QUANTIZATION_ENCODING_SCALE_OFFSET,
                                  .scaleOffsetEncoding = *pairs};
  return (Qnn_QuantizeParams_t){
      QNN_DEFINITION_DEFINED, QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET,
      .axisScaleOffsetEncoding = {port->encoding_axis, (uint32_t)port->encoding_count, pairs}};
}

static bool describe_port(const qk_port *port, Qnn_TensorType_t type, Qnn_Tensor_t *tensor) {
  details *own = qp_platform_allocate(sizeof *own + port->encoding_count * sizeof *own->encodings);
  if (!own) return false;
  bool dynamic = false;
  for (size_t axis = 0; axis < port->rank; axis++) {
    own->dimensions[axis] = (uint64_t)port->shape[axis] > UINT32_MAX ? UINT32_MAX : (uint32_t)port->shape[axis];
    dynamic |= own->dynamic[axis] = port->size_names[axis] != NULL;
  }
  tensor->version = QNN_TENSOR_VERSION_2;
  tensor->v2 = (Qnn_TensorV2_t){
      .name = qk_copy_text(port->name),
      .type = type,
      .dataType = port->dtype,
      .quantizeParams = quantization(port, own->encodings),
      .rank = port->rank,
      .dimensions = own->dimensions,
      .isDynamicDimensions = dynamic ? own->dynamic : NULL,
  };
  return tensor->v2.name;
}

bool qk_describe(const qk_stored_graph *graph, QnnSystemContext_GraphInfoV1_t *description) {
  size_t count = graph->input_count + graph->output_count;
  Qnn_Tensor_t *tensors = qp_platform_allocate((count + 1) * sizeof *tensors);
  if (!tensors) return false;
  *description = (QnnSystemContext_GraphInfoV1_t){qk_copy_text(graph->name), (uint32_t)graph->input_count, tensors,
                                                  (uint32_t)graph->output_count, tensors + graph->input_count};
  for (size_t i = 0; i < count; i++)
    if (!describe_port(&graph->ports[i], i < graph->input_count ? QNN_TENSOR_TYPE_APP_WRITE : QNN_TENSOR_TYPE_APP_READ,
                       &tensors[i]))
      return false;
  return description->graphName;
}

void qk_free_description(const QnnSystemContext_GraphInfoV1_t *description) {
  for (size_t i = 0; i < (size_t)description->numGraphInputs + description->numGraphOutputs; i++) {
    qp_platform_free((void *)description->graphInputs[i].v2.name);
    qp_platform_free(description->graphInputs[i].v2.dimensions);
  }
  qp_platform_free(description->graphInputs);
  qp_platform_free((void *)description->graphName);
}

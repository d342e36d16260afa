"""An op package of the kinds that authors write: gated, with two outputs, on 8 bits, and one that reports its call."""

import numpy as np

import qnnkit
from qnnkit import Axis, CFunction, Cost, DType, Input, Inputs, Kernel, OpDef, OptionalInput, TensorType, Tiling

SOURCE = """
#include "qnnkit_encoding.h"
#include "qnnkit_math.h"

static void gate_row(void *context, size_t row, void *scratch) {
  const qk_call *call = context;
  const qk_tensor *x = call->inputs, *gate = x + 1;
  const size_t width = x->shape[x->rank - 1];
  ((char *)scratch)[QK_SCRATCH_BYTES - 1] = 1;
  for (size_t i = row * width; i < (row + 1) * width; i++) {
    float value = qk_float_from_half(((const uint16_t *)x->data)[i]);
    float by = qk_float_from_half(((const uint16_t *)gate->data)[i % gate->count]);
    value = value * qk_sigmoid(call->floats[0] * value) * by + call->ints[0];
    ((uint16_t *)call->outputs->data)[i] = qk_half_from_float(value);
  }
}

QK_EXPORT qk_status swiglu(const qk_call *call) {
  const qk_tensor *x = call->inputs;
  if (x->count) call->parallel(call, x->count / x->shape[x->rank - 1], gate_row, (void *)call);
  return QK_OK;
}

QK_EXPORT qk_status best(const qk_call *call) {
  const qk_tensor *x = call->inputs;
  if (x->rank != 2) return QK_INVALID;
  for (size_t row = 0; row < x->shape[0]; row++) {
    const float *scores = (const float *)x->data + row * x->shape[1];
    size_t top = 0;
    for (size_t i = 0; i < x->shape[1]; i++) top = scores[i] > scores[top] ? i : top;
    ((int32_t *)call->outputs[0].data)[row] = (int32_t)top;
    ((float *)call->outputs[1].data)[row] = scores[top];
  }
  return QK_OK;
}

QK_EXPORT qk_status halve(const qk_call *call) {
  const qk_encoding from = qk_encoding_of(call, call->inputs), to = qk_encoding_of(call, call->outputs);
  const int is_signed = call->inputs->dtype == QK_INT8;
  for (size_t i = 0; i < call->inputs->count; i++) {
    const uint8_t x = ((const uint8_t *)call->inputs->data)[i];
    const float real = qk_real_from_fixed(is_signed ? (int8_t)x : x, from, 0) / 2;
    ((uint8_t *)call->outputs->data)[i] = qk_fixed_from_real(real, to, 0, is_signed ? -128 : 0, is_signed ? 127 : 255);
  }
  return QK_OK;
}

QK_EXPORT qk_status report(const qk_call *call) {
  int32_t *out = call->outputs->data;
  for (size_t i = 0; i < call->outputs->count; i++) out[i] = -1;
  for (const qk_tensor *x = call->inputs; x < call->inputs + call->input_count; x++) {
    *out++ = x->dtype;
    if (x->dtype == QK_ABSENT) continue;
    for (size_t axis = 0; axis < x->rank; axis++) *out++ = x->shape[axis];
    uint32_t sum = 0;
    const uint32_t bytes = ((x->dtype >> 4 & 15) * 10 + (x->dtype & 15)) / 8;
    for (size_t i = 0; i < x->count * bytes; i++) sum = sum * 31 + ((const uint8_t *)x->data)[i];
    *out++ = sum;
    const qk_encoding encoding = qk_encoding_of(call, x);
    for (size_t i = 0; i < encoding.count; i++)
      *out++ = qk_bits_of_float(encoding.scales[i]), *out++ = encoding.offsets[i];
  }
  for (size_t i = 0; i < call->int_count; i++) *out++ = call->ints[i], *out++ = call->ints[i] >> 32;
  for (size_t i = 0; i < call->float_count; i++) *out++ = qk_bits_of_float(call->floats[i]);
  return call->floats[0] < 0 ? QK_FAILED : QK_OK;
}
"""


@qnnkit.op("Sample::SwiGlu")
class SwiGlu(OpDef):
    x = Input(qnnkit.FLOATS, min_rank=1)
    gate = Input(like="x", min_rank=1)
    beta: float = 1.0
    shift: int = 0
    tiling = Tiling("x", "gate", whole_axes=1)

    def infer(self):
        self.require(self.gate.shape in (self.x.shape, self.x.shape[-1:]), "the gate must be like x, or like a row.")
        return self.x.type


@qnnkit.op("Sample::Best")
class Best(OpDef):
    scores = Input(DType.FLOAT32, shape=("rows", "choices"))

    def infer(self):
        self.require_at_least(self.scores.shape[1], 1, "there must be a choice.")
        return [TensorType(self.scores.shape[:1], dtype) for dtype in (DType.INT32, DType.FLOAT32)]


@qnnkit.op("Sample::Halve")
class Halve(OpDef):
    x = Input([DType.UFIXED8, DType.SFIXED8])


@qnnkit.op("Reporter::Report")
class Report(OpDef):
    x = Input()
    optional = OptionalInput()
    others = Inputs()
    gain: float = 0.1
    axis: Axis | None = None
    large: int = 1 << 40
    flag: bool = True
    label: str = "é"
    steps: tuple[float, ...] = ()
    reads_encodings = True

    def infer(self):
        return TensorType((128,), DType.INT32)


def kernel(op, symbol, dtype=None):
    return Kernel(op, CFunction(symbol, source=SOURCE), dtype, Cost.FAST)


REFERENCES = [
    qnnkit.reference(SwiGlu)(lambda x, gate, beta, shift: x / (1 + np.exp(-beta * x)) * gate + shift),
    qnnkit.reference(Best)(lambda scores: (scores.argmax(1), scores.max(1))),
    qnnkit.reference(Halve)(lambda x: x / 2),
]
KERNELS = [
    kernel(SwiGlu, "swiglu", DType.FLOAT16),
    kernel(Best, "best", DType.FLOAT32),
    kernel(Halve, "halve", DType.UFIXED8),
    kernel(Halve, "halve", DType.SFIXED8),
]
PACKAGE = qnnkit.OpPackage("Sample", [SwiGlu, Best, Halve], REFERENCES, KERNELS)
REPORTER = qnnkit.OpPackage("Reporter", [Report], kernels=[kernel(Report, "report")])

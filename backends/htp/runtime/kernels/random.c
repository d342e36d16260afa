/* random: the next float32 numbers in [0, 1) from the SplitMix64 generator. Parameters: its seed. */
#include "step.h"

size_t qk_random_state_bytes(const qk_call *call) {
  (void)call;
  return sizeof(uint64_t);
}

qk_status qk_random(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 0, 1);
  const uint64_t seed = (uint64_t)qk_read(&reader);
  if (!reader.ok || call->outputs->dtype != QK_FLOAT32) return QK_INVALID;
  qk_step *step = qk_step_of(call);
  uint64_t *counter = step->state;
  if (!step->state_ready) *counter = seed;
  step->state_ready = true;
  for (size_t i = 0; i < call->outputs->count; i++) {
    uint64_t z = *counter += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    ((float *)call->outputs->data)[i] = (float)(uint32_t)((z ^ z >> 31) >> 40) * 0x1p-24f;
  }
  return QK_OK;
}

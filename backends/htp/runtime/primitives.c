/* The built-in kernels, under the names by which plans know them. Stored plans depend on the names. */
#include "step.h"
#include "text.h"

static const struct {
  const char *name;
  qk_kernel *run;
  qk_state_size *state_bytes;
} primitives[] = {
    {"attention", qk_attention, NULL},
    {"buffer", qk_buffer, qk_buffer_state_bytes},
    {"check_sparse", qk_check_sparse, NULL},
    {"concat", qk_concat, NULL},
    {"conv", qk_conv, qk_conv_state_bytes},
    {"gather", qk_gather, NULL},
    {"gather_elements", qk_gather_elements, NULL},
    {"grouped_attention", qk_grouped_attention, NULL},
    {"gru", qk_gru, qk_recurrent_state_bytes},
    {"lookup", qk_lookup, NULL},
    {"lstm", qk_lstm, qk_recurrent_state_bytes},
    {"map", qk_map, qk_map_state_bytes},
    {"matmul", qk_matmul, NULL},
    {"nonzero", qk_nonzero, NULL},
    {"normalize", qk_normalize, NULL},
    {"pack", qk_pack, NULL},
    {"qadd", qk_qadd, NULL},
    {"qconv", qk_qconv, qk_qconv_state_bytes},
    {"qmatmul", qk_qmatmul, NULL},
    {"qmultiply", qk_qmultiply, NULL},
    {"qpack", qk_qpack, NULL},
    {"qwindow", qk_qwindow, NULL},
    {"random", qk_random, qk_random_state_bytes},
    {"reduce", qk_reduce, NULL},
    {"regions", qk_regions, NULL},
    {"scan", qk_scan, NULL},
    {"scatter", qk_scatter, NULL},
    {"scatter_elements", qk_scatter_elements, NULL},
    {"suppress", qk_suppress, NULL},
    {"top_k", qk_top_k, NULL},
    {"wconv", qk_wconv, NULL},
    {"wgather", qk_wgather, NULL},
    {"window", qk_window, NULL},
    {"wmatmul", qk_wmatmul, NULL},
};

qk_kernel *qk_find_primitive(const char *name) {
  for (size_t i = 0; i < QK_COUNT_OF(primitives); i++)
    if (qk_same_text(name, primitives[i].name)) return primitives[i].run;
  return NULL;
}

size_t qk_state_bytes(qk_kernel *kernel, const qk_call *call) {
  for (size_t i = 0; i < QK_COUNT_OF(primitives); i++)
    if (primitives[i].run == kernel && primitives[i].state_bytes) return primitives[i].state_bytes(call);
  return 0;
}

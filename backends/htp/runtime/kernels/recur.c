/* lstm and gru: the part of a recurrent layer that must go step by step. All but the packed weights is float32.
 *
 * Inputs: the drive [steps, batch, gates * units], which is what the layer's input adds to each gate; the packed
 * weights from the last output to the gates; second packed weights; their optional bias; the first state; an optional
 * reset; for lstm, vectors [3, 4 * units]: peepholes, gains of the norms, and biases added after the norms.
 * Outputs: each step's output [steps, batch, width]; the last state; workspace as large as one step's drive.
 * Parameters: whether to go backwards; for lstm a bit for each gate that has a norm; for gru, linear_before_reset.
 * Floats, for lstm: the bounds of the cell and of the projection; the norms' epsilon.
 *
 * lstm's gates are input, forget, cell, output; its optional second weights project the output; its state is the
 * outputs, then the cells. gru's gates are update, reset, new; the second weights lead to the new gate. */
#include "gemm.h"

enum { DRIVE, WEIGHTS, SECOND_WEIGHTS, SECOND_BIAS, FIRST_STATE, RESET, VECTORS };
enum { OUTPUTS, LAST_STATE, WORKSPACE };

typedef struct layer {
  const qk_call *call;
  const qk_isa *isa;
  qk_scratch *scratch;
  size_t steps, batch, units, width;
  size_t pitch; /* Of the gates: they are [batch][gate][units]. */
  bool backwards;
  int64_t option;
  float *gates, *state;
} layer;

typedef struct rows {
  const float *data;
  size_t pitch;
} rows;

static void fetch_rows(const void *source, const qk_region *region, float *to) {
  const rows *from = source;
  for (size_t i = 0; i < region->rows; i++)
    qk_copy(to + i * QK_BLOCK_PITCH, from->data + (region->row + i) * from->pitch + region->column,
            region->columns * sizeof *to);
}

typedef struct recurrent_gemm {
  qk_gemm gemm;
  qk_weights weights;
  float *to;
  size_t pitch;
} recurrent_gemm;

static void gemm_region(const void *context, const qk_region *at, qk_scratch *scratch) {
  const recurrent_gemm *p = context;
  const size_t pitch = qk_round_up(at->columns, QK_PANEL_WIDTH);
  qk_gemm_region(&p->gemm, &p->weights, at, scratch->tile, pitch, NULL, scratch);
  p->gemm.isa->move(p->to + at->row * p->pitch + at->column, p->pitch,
                    &(qk_view){scratch->tile, QK_FLOAT32, 0, (ptrdiff_t)pitch, 1}, at->rows, at->columns);
}

/* to[batch][columns] = from[batch][k] * weights + bias, for the weights or for the second weights. */
static void multiply(const layer *l, float *to, size_t pitch, size_t columns, rows from, size_t k, size_t which) {
  const qk_tensor *panels = &l->call->inputs[which], *bias = &l->call->inputs[SECOND_BIAS];
  const recurrent_gemm p = {
      {l->isa, 1, l->batch, columns, k, fetch_rows, &from, NULL},
      {panels->data, panels->dtype, {bias->data, which == WEIGHTS ? QK_ABSENT : bias->dtype, 0, 0, 1}},
      to,
      pitch};
  qk_for_each_region(l->call, &p.gemm, gemm_region, &p);
}

static void activate(const layer *l, uint8_t op, float *to, const float *from, size_t count) {
  qk_program program;
  program.length = 2, program.padded_operands = 0, program.table = NULL;
  program.instructions[0] = (qk_instruction){.op = QK_OP_LOAD};
  program.instructions[1] = (qk_instruction){.op = op};
  const qk_view operand = {(void *)from, QK_FLOAT32, 0, 0, 1}, result = {to, QK_FLOAT32, 0, 0, 1};
  l->isa->evaluate(&program, &operand, &result, 1, count, l->scratch);
}

static float clipped(float value, float bound) {
  return QK_KEEPING_NAN(value, value > bound ? bound : value < -bound ? -bound : value);
}

/* Completes one of a sequence's gates from the recurrent GEMM that it holds. */
static void open_gate(const layer *l, float *gates, const float *drive, const float *cell, size_t gate, uint8_t op) {
  const size_t units = l->units, first = gate * units;
  const float *peepholes = (const float *)l->call->inputs[VECTORS].data + first;
  const float *gains = peepholes + l->pitch, *biases = gains + l->pitch;
  float *sums = l->scratch->tile;
  for (size_t i = 0; i < units; i++) sums[i] = gates[first + i] + drive[first + i] + peepholes[i] * cell[i];
  if (l->option >> gate & 1) l->isa->normalize(QK_NORM_LAYER, l->call->floats[2], sums, units);
  for (size_t i = 0; i < units; i++) sums[i] = sums[i] * gains[i] + biases[i];
  activate(l, op, gates + first, sums, units);
}

static void lstm_step(const layer *l, const float *drive) {
  const size_t units = l->units, width = l->width;
  const bool projects = l->call->inputs[SECOND_WEIGHTS].dtype != QK_ABSENT;
  multiply(l, l->gates, l->pitch, l->pitch, (rows){l->state, width}, width, WEIGHTS);
  for (size_t b = 0; b < l->batch; b++, drive += l->pitch) {
    float *gates = l->gates + b * l->pitch, *cell = l->state + l->batch * width + b * units;
    for (size_t gate = 0; gate < 3; gate++)
      open_gate(l, gates, drive, cell, gate, gate == 2 ? QK_OP_TANH : QK_OP_SIGMOID);
    for (size_t i = 0; i < units; i++)
      cell[i] = clipped(gates[units + i] * cell[i] + gates[i] * gates[2 * units + i], l->call->floats[0]);
    open_gate(l, gates, drive, cell, 3, QK_OP_SIGMOID);
    float *hidden = projects ? gates : l->state + b * width;
    activate(l, QK_OP_TANH, hidden, cell, units);
    for (size_t i = 0; i < units; i++) hidden[i] *= gates[3 * units + i];
  }
  if (!projects) return;
  multiply(l, l->state, width, width, (rows){l->gates, l->pitch}, units, SECOND_WEIGHTS);
  for (size_t i = 0; i < l->batch * width; i++) l->state[i] = clipped(l->state[i], l->call->floats[1]);
}

static void gru_step(const layer *l, const float *drive) {
  const size_t units = l->units;
  const bool resets_last = l->option;
  multiply(l, l->gates, l->pitch, 2 * units, (rows){l->state, units}, units, WEIGHTS);
  for (size_t b = 0; b < l->batch; b++) {
    float *gates = l->gates + b * l->pitch;
    for (size_t i = 0; i < 2 * units; i++) gates[i] += drive[b * l->pitch + i];
    activate(l, QK_OP_SIGMOID, gates, gates, 2 * units);
    for (size_t i = 0; !resets_last && i < units; i++) gates[units + i] *= l->state[b * units + i];
  }
  const rows past = resets_last ? (rows){l->state, units} : (rows){l->gates + units, l->pitch};
  multiply(l, l->gates + 2 * units, l->pitch, units, past, units, SECOND_WEIGHTS);
  for (size_t b = 0; b < l->batch; b++, drive += l->pitch) {
    float *update = l->gates + b * l->pitch, *reset = update + units, *new = reset + units,
          *hidden = l->state + b * units;
    for (size_t i = 0; i < units; i++) new[i] = drive[2 * units + i] + (resets_last ? reset[i] * new[i] : new[i]);
    activate(l, QK_OP_TANH, new, new, units);
    for (size_t i = 0; i < units; i++) hidden[i] = (1 - update[i]) * new[i] + update[i] * hidden[i];
  }
}

size_t qk_recurrent_state_bytes(const qk_call *call) {
  bool lasts = call->input_count > RESET && call->inputs[RESET].dtype != QK_ABSENT;
  return lasts ? call->inputs[FIRST_STATE].count * sizeof(float) : 0;
}

static layer read_layer(qk_reader *reader, const qk_call *call, size_t gates, bool has_cells) {
  layer l = {.call = call, .isa = qk_step_of(call)->isa, .scratch = qk_step_of(call)->scratch};
  l.backwards = qk_read(reader), l.option = qk_read(reader);
  if (!reader->ok) return l;
  const qk_tensor *in = call->inputs, *out = call->outputs;
  l.steps = in[DRIVE].shape[0], l.batch = in[DRIVE].shape[1], l.pitch = in[DRIVE].shape[2];
  l.units = l.pitch / gates, l.width = out[OUTPUTS].shape[2];
  l.gates = out[WORKSPACE].data, l.state = out[LAST_STATE].data;
  const size_t state = qk_times(reader, l.batch, l.width + has_cells * l.units);
  qk_expect(reader,
            in[DRIVE].rank == 3 && in[DRIVE].dtype == QK_FLOAT32 && l.pitch % gates == 0 && l.units <= QK_MAX_ROW);
  qk_expect(reader, qk_holds(&in[FIRST_STATE], QK_FLOAT32, state) && qk_holds(&out[LAST_STATE], QK_FLOAT32, state));
  qk_expect(reader, qk_holds(&out[OUTPUTS], QK_FLOAT32, qk_times(reader, l.steps, qk_times(reader, l.batch, l.width))));
  qk_expect(reader, qk_holds(&out[WORKSPACE], QK_FLOAT32, qk_times(reader, l.batch, l.pitch)));
  qk_expect(reader,
            qk_is_bias(&in[SECOND_BIAS], l.width) && qk_step_of(call)->state_bytes >= qk_recurrent_state_bytes(call));
  return l;
}

static bool is_packed(qk_reader *reader, const qk_tensor *panels, size_t k, size_t columns) {
  return panels->count == qk_packed_count(reader, k, columns) && qk_is_real(panels->dtype) && reader->ok;
}

static qk_status run_steps(const layer *l, void (*advance)(const layer *l, const float *drive)) {
  const qk_tensor *in = l->call->inputs;
  qk_step *step = qk_step_of(l->call);
  const size_t bytes = in[FIRST_STATE].count * sizeof(float), output = l->batch * l->width;
  const bool lasts = in[RESET].dtype != QK_ABSENT;
  if (!bytes) return QK_OK;
  qk_copy(l->state, lasts && !qk_starts_afresh(step, &in[RESET]) ? step->state : in[FIRST_STATE].data, bytes);
  for (size_t i = 0; output && l->units && i < l->steps; i++) {
    size_t at = l->backwards ? l->steps - 1 - i : i;
    advance(l, (const float *)in[DRIVE].data + at * l->batch * l->pitch);
    qk_copy((float *)l->call->outputs[OUTPUTS].data + at * output, l->state, output * sizeof(float));
  }
  if (lasts) qk_copy(step->state, l->state, bytes), step->state_ready = true;
  return QK_OK;
}

qk_status qk_lstm(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 7, 3);
  const layer l = read_layer(&reader, call, 4, true);
  if (!reader.ok || call->float_count != 3) return QK_INVALID;
  const qk_tensor *projection = &call->inputs[SECOND_WEIGHTS];
  bool fits = is_packed(&reader, &call->inputs[WEIGHTS], l.width, l.pitch) &&
              qk_holds(&call->inputs[VECTORS], QK_FLOAT32, 3 * l.pitch) &&
              (projection->dtype == QK_ABSENT ? l.width == l.units : is_packed(&reader, projection, l.units, l.width));
  return fits ? run_steps(&l, lstm_step) : QK_INVALID;
}

qk_status qk_gru(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 6, 3);
  const layer l = read_layer(&reader, call, 3, false);
  bool fits = reader.ok && l.width == l.units && is_packed(&reader, &call->inputs[WEIGHTS], l.units, 2 * l.units) &&
              is_packed(&reader, &call->inputs[SECOND_WEIGHTS], l.units, l.units);
  return fits ? run_steps(&l, gru_step) : QK_INVALID;
}

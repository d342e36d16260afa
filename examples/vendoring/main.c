/* Runs the graph that app.py saved, on the runtime alone. */
#include <stdio.h>
#include <stdlib.h>

#include "qnnkit_binary.h"

static void check(qk_status status) {
  if (status == QK_OK) return;
  fprintf(stderr, "%s\n", qk_status_text(status));
  exit(1);
}

int main(int argc, char **argv) {
  static char bytes[1 << 16];
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (!file) {
    fprintf(stderr, "usage: %s CONTEXT_BINARY\n", argv[0]);
    return 2;
  }
  size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);

  const qk_binary *binary;
  check(qk_binary_open(bytes, size, false, &binary));
  qk_load_options options = {.pool = qk_pool_create(2)};
  qk_graph *graph;
  check(qk_graph_load(&binary->graphs[0], &options, &graph, NULL));

  float x[] = {1, 2, 3}, y[2];
  check(qk_graph_bind(graph, (size_t[]){1, 3}, 2));
  check(qk_graph_run(graph, (void *[]){x, y}, NULL));
  printf("%.1f %.1f\n", y[0], y[1]);

  qk_graph_close(graph);
  qk_pool_destroy(options.pool);
  qk_binary_close(binary);
  return 0;
}

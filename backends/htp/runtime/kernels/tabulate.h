/* A costly function of one float16 value is computed once for each of the 65,536, and then looked up. */
#ifndef QK_TABULATE_H
#define QK_TABULATE_H

#include "epilogue.h"

/* The size of a map's table, or 0 if it is better off without one. */
size_t qk_table_bytes(const qk_epilogue *map);

/* If the step has room for the map's table, fills that the first time, and makes the map look its results up. */
void qk_tabulate(qk_step *step, qk_epilogue *map);

#endif

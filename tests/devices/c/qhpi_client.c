/* Starts qhpi_stand_in.c, which on Android stands in for a library. */
#ifdef __hexagon__
#include "qhpi_stand_in.c"
#else
#include <dlfcn.h>
#define run_node ((int (*)(char **))dlsym(dlopen("libQnnHtpPrepare.so", RTLD_NOW), "run_node"))
#endif

int main(int count, char **words) { return count == 5 ? run_node(words + 1) : 1; }

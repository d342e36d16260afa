/* Calls the DSP's library as FastRPC would: skel_client SKEL RELU_LIBRARY BINARY. Its status is the line that failed.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "qk_messages.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__
#define WHOLE(object)        \
  {                          \
    {                        \
      &object, sizeof object \
    }                        \
  }

typedef union argument {
  struct {
    void *data;
    size_t size;
  };
  uint64_t handle;
} argument;

int main(int count, char **words) {
  void *library = count == 4 ? dlopen(words[1], RTLD_NOW) : NULL;
  CHECK(library);
  int (*invoke)(uint64_t, uint32_t, argument *) = dlsym(library, "qnnkit_skel_handle_invoke");
  argument opening[3] = {0};
  CHECK(invoke && !invoke(0, 0x00020001, opening));
  uint64_t handle = opening[2].handle;

  qk_reply reply;
  qk_request request = {.operation = QK_ADD_PACKAGE};
  size_t length = 1;
  while (words[2][length - 1]) length++;
  CHECK(!invoke(handle, 0x02030100,
                (argument[]){WHOLE(request), WHOLE("ReluFp16"), {{words[2], length}}, WHOLE(reply)}) &&
        !reply.status);

  int file = open(words[3], O_RDONLY);
  size_t size = (size_t)lseek(file, 0, SEEK_END);
  request.operation = QK_LOAD;
  argument binary = {{mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0), size}};
  CHECK(!invoke(handle, 0x02020100, (argument[]){WHOLE(request), binary, WHOLE(reply)}) && !reply.status);

  uint64_t sizes[] = {3};
  float x[] = {-1, 2.5f, 9}, y[3];
  qk_result result;
  request.operation = QK_RUN;
  argument run[] = {WHOLE(request), WHOLE(sizes), WHOLE(x), WHOLE(reply), WHOLE(result), {{0}}, WHOLE(y)};
  CHECK(!invoke(handle, 0x02030400, run) && !reply.status);
  CHECK(result.produced && result.shape[0] == 3 && y[0] == 0 && y[1] == 2.5f && y[2] == 6);
  CHECK(invoke(handle, 0x07000000, run) && !invoke(handle, 0x01000010, &opening[2]));
  return 0;
}

// Calls a second file of its own, a linked library, and twice a library that it opens and closes.
#include <dlfcn.h>

#include "shared.h"

extern "C" int own(int);
extern "C" int linked(int);

static const int early = shared_inline(1);

int main() {
  int caught = own(30) + linked(300);
  for (int round = 0; round < 2; ++round) {
    void* library = dlopen("./libopened.so", RTLD_NOW);
    caught += reinterpret_cast<int (*)(int)>(dlsym(library, "opened"))(3000);
    dlclose(library);
  }
  return caught + early == 2111 ? 0 : 1;
}

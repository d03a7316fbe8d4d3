// about: two files with the same content stay two libraries, under glibc's loader and musl's
// build: gcc -O2 -DLIB -fPIC -shared $SRC -o a.so && cp a.so b.so && gcc -O2 $SRC -o prog
// build: musl-gcc -O2 -DLIB -fPIC -shared $SRC -o a.so && cp a.so b.so && musl-gcc -O2 $SRC -o prog
// exit: 0
// calls: bump 30
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIB
static int state;
int bump(void) { return ++state; }
#else
int main(void) {
  int (*a)(void) = (int (*)(void))dlsym(dlopen("./a.so", RTLD_NOW), "bump");
  int (*b)(void) = (int (*)(void))dlsym(dlopen("./b.so", RTLD_NOW), "bump");
  int h = 0;
  for (int i = 0; i < 10; i++) h = h * 3 + a() + a() + b();
  printf("%d %d\n", h, a == b);
}
#endif

// about: one call reaches many functions of a plugin, which is then loaded again at another address
// build: gcc -O2 -DPLUGIN -shared -fPIC $SRC -o plugin.so && gcc -O2 $SRC -o prog
// exit: 0
// calls: job0 6
// calls: job1 6
// calls: job9 6
#include <dlfcn.h>
#include <sys/mman.h>

#ifdef PLUGIN
#define JOB(n) __attribute__((noipa)) int job##n(void) { return n; }
JOB(0) JOB(1) JOB(2) JOB(3) JOB(4) JOB(5) JOB(6) JOB(7) JOB(8) JOB(9)
int (*jobs[])(void) = {job0, job1, job2, job3, job4, job5, job6, job7, job8, job9};
#else
int main(void) {
  int sum = 0;
  for (volatile int round = 0; round < 2; round++) {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    int (**jobs)(void) = dlsym(plugin, "jobs");
    for (int i = 0; i < 30; i++) sum += jobs[i / 3]();
    dlclose(plugin);
    mmap((void *)((long)jobs & -4096), 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  return sum != 270;
}
#endif

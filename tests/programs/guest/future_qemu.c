// Loads a plugin as QEMU does, and claims an interface version that no release has yet.
#include <dlfcn.h>
#include <string.h>

int main(int argc, char **argv) {
  struct { const char *target; int oldest, version; _Bool is_system; int cpus, max_cpus; } info = {"arm", 2, 99, 1, 1, 1};
  char *file = strtok(argv[2] + strlen("file="), ","), *argument = strtok(NULL, ",");
  int (*install)(long, void *, int, char **) = dlsym(dlopen(file, RTLD_LAZY), "qemu_plugin_install");
  return install(0, &info, 1, &argument);
}

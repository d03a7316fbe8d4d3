// Exceptions that pass a destructor and several frames. With an argument, a signal handler throws them.
#include <csignal>

#define FN extern "C" __attribute__((noipa))
static volatile int sink;

FN void cleanup() { sink = 1; }
FN void caught() { sink = 2; }
struct Guard {
  ~Guard() { cleanup(); }
};
FN void thrower(int depth) {
  if (depth == 0) throw 1;
  thrower(depth - 1);
  sink = 3;
}
FN void on_fault(int) { thrower(3); }
FN void on_pest(int) { sink = 4; }
FN void guarded(bool by_fault) {
  static int* volatile nowhere;
  Guard guard;
  if (by_fault) *nowhere = 1;
  thrower(3);
}
int main(int argc, char**) {
  struct sigaction action = {};
  action.sa_handler = on_fault, action.sa_flags = SA_NODEFER;
  sigaction(SIGSEGV, &action, nullptr), signal(SIGURG, on_pest);
  for (int i = 0; i < 20; i++) {
    try {
      guarded(argc > 1);
    } catch (int) {
      caught();
    }
  }
}

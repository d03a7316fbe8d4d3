// about: an exception thrown by a signal handler unwinds through the signal frame to a catch beside the fault
// build: g++ -O2 -fnon-call-exceptions $SRC -o prog
// build: g++ -O2 -fnon-call-exceptions -static $SRC -o prog
// exit: 0
// calls: on_fpe 25
// calls: caught 25
// calls: cleaned 50
// stack: main;divide;caught
#include <csignal>
#include <cstdio>
#define FN extern "C" __attribute__((noipa))

static int h = 1;
FN void caught(int v) { h = h * 31 + v; }
FN void cleaned() noexcept { h += 3; }
FN void on_fpe(int signal) { throw signal; }

struct Guard {
  ~Guard() { cleaned(); }
};

FN void divide(int a, volatile int b) {
  try {
    Guard guard;
    h += a / b;
  } catch (int v) {
    caught(v);
  }
  h++;
}

int main() {
  struct sigaction action = {};
  action.sa_handler = on_fpe;
  action.sa_flags = SA_NODEFER;
  sigaction(SIGFPE, &action, nullptr);
  for (int i = 0; i < 50; i++) divide(i, i & 1);
  std::printf("%d\n", h);
}

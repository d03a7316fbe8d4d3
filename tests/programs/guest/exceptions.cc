// Exceptions that pass a destructor and several frames.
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
FN void guarded() {
  Guard guard;
  thrower(3);
}
int main() {
  for (int i = 0; i < 20; i++) {
    try {
      guarded();
    } catch (int) {
      caught();
    }
  }
}

// A benchmark whose work is set when it is built: -DROUNDS for the measured part, and -DSETUP for the rest.
namespace demo {
__attribute__((noipa)) int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
}  // namespace demo

volatile int sink;

__attribute__((noipa)) void bench_rounds() {
  for (int i = 0; i < ROUNDS; i++) sink = demo::fibonacci(10);
}

int main() {
  for (int i = 0; i < SETUP; i++) sink = i;
  bench_rounds();
  return 0;
}

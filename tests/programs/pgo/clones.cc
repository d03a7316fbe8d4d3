// GCC makes a clone of `scaled`, and splits a cold part off `checked`.
volatile long sink;

static __attribute__((noinline)) void scaled(long value, long factor) { sink = value * factor; }

__attribute__((cold, noinline)) void complain(long i) { sink = -i; }

__attribute__((noinline)) void checked(long i) {
  if (i % 100 == 0) {
    complain(i);
    sink = 1;
  }
  scaled(i, 7);
}

int main() {
  for (long i = 0; i < 5000; ++i) checked(i);
}

// A workload with many kinds of control flow. For one argument it always runs the same instructions in the same
// stacks, so a test can compare a quiet run with one that is cut up by interrupts and task switches.
static volatile unsigned sink;

FN static unsigned twice(unsigned x) { return 2 * x + 1; }
FN static unsigned halve(unsigned x) { return x / 2 + 3; }
FN static unsigned forward(unsigned x) { return twice(x ^ 5); }
static unsigned (*const volatile steps[3])(unsigned) = {twice, halve, forward};
FN static unsigned forward_by_pointer(unsigned x) { return steps[x & 1](x); }

FN static unsigned choose(unsigned x) {
  switch (x & 7) {
    case 0: return twice(x) + 1;
    case 1: return x * 9;
    case 2: sink = x; return 3;
    case 3: return halve(x) ^ 7;
    case 4: return x - 100;
    case 5: sink = 5; return x;
    case 6: return forward(x);
    default: return ~x;
  }
}

FN static unsigned recurse(unsigned n) {
  if (n < 2) return n;
  const unsigned sum = recurse(n - 1) + recurse(n - 2);
  sink = sum;
  return sum;
}

// Its prologue and epilogue move every callee-saved register, as a task switch does.
FN static unsigned crowded(unsigned x) {
#ifdef __aarch64__
  __asm__ volatile("" ::: "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28");
#elif defined __arm__
  __asm__ volatile("" ::: "r4", "r5", "r6", "r8", "r9", "r10", "r11");
#else
  __asm__ volatile("" ::: "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11");
#endif
  return steps[2](x) + 1;
}

FN static void sink_then_jump(Mark mark, unsigned depth) {
  depth > 0 ? sink_then_jump(mark, depth - 1) : jump_to_mark(mark);
  sink = depth;
}
FN static void landed(void) { sink = 1; }
FN static void escape(void) {
  Mark mark;
  set_mark(mark) ? landed() : sink_then_jump(mark, 3);
  sink = 2;
}

// libgcc's routines share code, and call into the middle of each other.
FN static unsigned arithmetic(unsigned x) { return (unsigned)((float)(x & 255) * 1.5f / 3.25f) + 1000 / (x % 7 + 1); }

static void (*volatile pause)(void);

FN static void maybe_pause(void) {
  if (pause) pause();
  sink = 3;
}

FN static unsigned work(unsigned rounds) {
  unsigned x = rounds;
  for (unsigned i = 0; i < rounds; i++) {
    x += choose(i) + forward_by_pointer(i) + crowded(i) + recurse(i & 3) + arithmetic(i);
    if ((i & 3) == 0) escape();
    if ((i & 7) == 1) maybe_pause();
  }
  return x;
}

// Compiled into each file that includes it.
inline int shared_inline(int i) { return i % 3 == 0 ? throw i : i; }

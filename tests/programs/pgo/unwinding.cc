// Throws, and ends a thread by unwinding it. Its debug info names several headers. It prints 500.
#include <pthread.h>

#include <cstdio>
#include <vector>

__attribute__((noinline)) void check(int number) {
  if (number % 2 != 0) throw number;
}

int main() {
  std::vector<int> caught;
  for (int i = 0; i < 1000; ++i) {
    try {
      check(i);
    } catch (int number) {
      caught.push_back(number);
    }
  }
  pthread_t thread;
  pthread_create(&thread, nullptr, [](void*) -> void* { pthread_exit(nullptr); }, nullptr);
  pthread_join(thread, nullptr);
  std::printf("%zu\n", caught.size());
}

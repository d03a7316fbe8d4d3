// Nearly every virtual call goes to Square::area. Takes its number of rounds from stdin.
#include <cstdio>

extern "C" unsigned run_filters(unsigned rounds);

struct Shape {
  virtual unsigned area(unsigned size) const = 0;
};

struct Square : Shape {
  unsigned area(unsigned size) const override { return size * size; }
} square;

struct Triangle : Shape {
  unsigned area(unsigned size) const override { return size * size / 2; }
} triangle;

const Shape* shapes[] = {&square, &triangle};

int main() {
  unsigned rounds = 0;
  if (std::scanf("%u", &rounds) != 1) return 1;
  unsigned total = run_filters(rounds);
  for (unsigned size = 0; size < rounds / 4; ++size) total += shapes[size % 1000 == 0]->area(size);
  std::printf("%u\n", total);
}

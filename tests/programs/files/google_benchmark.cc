#include <benchmark/benchmark.h>

static void spin(long rounds) {
  for (long i = 0; i < rounds; i++) benchmark::DoNotOptimize(i);
}

static void BM_Large(benchmark::State& state) {
  for (auto _ : state) spin(state.range(0));
}

static void BM_Small(benchmark::State& state) {
  for (auto _ : state) spin(SMALL);
}

BENCHMARK(BM_Large)->Arg(1'000'000)->Arg(4'000'000);
BENCHMARK(BM_Small);
BENCHMARK_MAIN();

// Stands in for libFuzzer's main: runs a fuzz target once on each named file.
#include <fmt/core.h>

#include <cstdio>

#include "base/support/file.h"

extern "C" int LLVMFuzzerTestOneInput(const tally::u8* data, size_t size);

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    fmt::print(stderr, "{}\n", argv[i]);
    const tally::MappedFile file(argv[i]);
    LLVMFuzzerTestOneInput(file.bytes().data(), file.bytes().size());
  }
  if (argc == 1) fmt::print(stderr, "the corpus is empty; add an input to it\n");
  return argc == 1 ? 1 : 0;
}

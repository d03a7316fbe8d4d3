// Small x86-64 programs for the tests, built from assembly text by the system's assembler and linker.
#pragma once

#include <random>
#include <string>

#include "base/support/temporary.h"
#include "binary/cfg/program.h"

namespace tally {

// A static program. In `source`, `function NAME` starts a function, and `end NAME` gives it its size.
class Assembled {
 public:
  explicit Assembled(const std::string& source, const std::string& linker_flags = "");

  const elf::File& file() const { return file_; }
  u64 address_of(std::string_view label) const;
  Bytes bytes_at(std::string_view label) const { return file_.loaded_from(address_of(label)); }

 private:
  TemporaryFolder folder_;
  MappedFile bytes_;
  elf::File file_;
};

// A program after all passes of cfg. Its parts are found by their labels.
struct Analysed : Assembled {
  explicit Analysed(const std::string& source);

  u32 offset_of(std::string_view label) const { return static_cast<u32>(address_of(label) - program.image.base); }
  u32 index_of(std::string_view label) const { return program.block_at(offset_of(label)); }
  const cfg::Block& block(std::string_view label) const { return program.blocks.at(index_of(label)); }
  const cfg::Function& function(std::string_view label) const { return program.functions[block(label).function]; }

  cfg::Program program;
};

// Like rand() % n. Unlike the standard distributions, it gives the same numbers with every C++ library.
class Dice {
 public:
  explicit Dice(u32 seed) : engine_(seed) {}

  u32 below(size_t limit) { return static_cast<u32>(engine_() % limit); }
  bool one_in(u32 n) { return below(n) == 0; }

 private:
  std::mt19937 engine_;
};

// Functions with any control flow between them: loops, recursion, tail calls, jumps into each other, jump tables. It is
// never run, so its loops need not end.
std::string random_assembly(Dice& dice);

}  // namespace tally

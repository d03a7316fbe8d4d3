// A function's stack frame, from its unwind rules and its instructions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "views/annotate/listing.h"

namespace tally::annotate {

struct Fact {
  std::string name;
  std::string value;
};

// "frame", "saved" and "spill slots".
std::vector<Fact> frame_facts(const Listing& listing);

// "cfa=rsp+16 rbx=[cfa-16] ra=[cfa-8]".
std::string describe_unwind_row(const symbols::UnwindRow& row, const disasm::Disassembler& cpu);

}  // namespace tally::annotate

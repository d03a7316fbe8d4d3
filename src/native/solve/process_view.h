// What a counter file says about one program of one process, apart from the contents of its windows.
#pragma once

#include <map>

#include "native/abi/counter_file.h"
#include "native/solve/counter_source.h"

namespace tally::solve {

struct Code {
  abi::CodeRecord record;
  std::string path;
};

struct ProcessView {
  ProcessView(const CounterSource& source, u32 page);

  abi::ProcessRecord record;
  std::vector<Code> code;
  std::vector<abi::Note> notes;
  std::vector<std::string> command;
  std::map<u32, std::vector<abi::Extent>> windows;  // by number
};

// The pages of the file's records, oldest first.
std::vector<u32> list_processes(const CounterSource& source);

std::vector<std::string> split_at_zeros(Bytes words);

}  // namespace tally::solve

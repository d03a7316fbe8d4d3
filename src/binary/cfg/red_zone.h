// The red zone is the 128 bytes below rsp, where a function may keep values without moving rsp. The copy saves
// registers there too, so it must know which code relies on it.
//
// The ABI lets every callee overwrite it, but code that knows its callee may keep values there during a call. Go does
// so with its frame pointer:
//
//     mov [rsp - 16], rbp
//     lea rbp, [rsp - 16]
//     call duffzero + 0x135         which uses no stack
//     mov rbp, [rbp]
#pragma once

#include "binary/cfg/program.h"

namespace tally::cfg {

// Finds the calls of one function during which a word of its red zone is live.
class RedZoneLiveness {
 public:
  RedZoneLiveness(Program& program, const Function& function) : program_(program), function_(function) {}

  // For each instruction of a block, in order, whose operand lies `depth` bytes below rsp.
  void note(u32 block, const x86::Instruction& instruction, i64 depth);
  // Sets Block::keeps_red_zone.
  void mark_calls();

 private:
  // A bit for each word.
  struct Words {
    u16 live_in = 0;
    u16 stored = 0;
  };

  Words& words_of(u32 block) { return words_[block - function_.first_block]; }

  Program& program_;
  const Function& function_;
  std::vector<Words> words_;  // by block; empty while nothing is noted
};

// Marks the functions that run while another's red zone is in use.
void share_red_zones(Program& program);

}  // namespace tally::cfg

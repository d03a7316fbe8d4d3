// What is known about the guest's code, shared by all its CPUs. Nothing here is ever freed.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>

#include "qemu/plugin/decoder.h"
#include "qemu/plugin/locator.h"

namespace tally::guest {

struct Function {
  u32 index;  // in Ledger::functions
  u32 image;
  bool has_symbol;  // without one, only its first instruction is known to be in it
};

// An address that control reaches. QEMU may make blocks of several lengths there.
struct Place {
  u64 address = 0;  // at run time
  u64 file_address = 0;
  u32 image = 0;
  const Function* function = nullptr;  // the frame that this code is in, if that is known
  bool is_entry = false;
  VectorKind vector = kNoVector;
  u32 vector_number = 0;
};

struct Block {
  // Where the block runs on into another function.
  struct Crossing {
    u32 step;
    Place* place;
  };

  Place* place = nullptr;
  BlockRow* row = nullptr;
  u32 index = 0;  // of `row`
  u32 size = 0;
  u64 whole_progress = 0;  // once it has run to its end

  Instruction last;            // where the block is empty, one of no length at its address
  EdgeRow* returns = nullptr;  // counts how often its call has returned
  std::vector<Crossing> crossings;
  std::vector<Instruction> instructions;
  std::vector<Block*> prefixes;
  bool ends_for_no_reason = false;       // QEMU may have found its last instruction illegal
  bool ends_handlers = false;            // its indirect jump has been seen to end one
  const Place* calls_handler = nullptr;  // a trap vector that its indirect call is known to reach
};

class Code {
 public:
  Code(Book& book, std::unique_ptr<Decoder> decoder);

  const Decoder& decoder() const { return *decoder_; }
  Locator& locator() { return locator_; }

  // Takes instructions with their addresses, bits and lengths. `host_address` is that of the first, in user mode.
  Block& translate(std::span<const Instruction> instructions, u64 host_address);
  // The first instructions of a block, as a block.
  Block& prefix(Block& block, u32 size);

  EdgeRow& edge(const Block& from, const Place& to, EdgeKind kind);
  // Counts arrivals that come from no instruction.
  u64& entries(const Place& to);
  bool has_run_past(const Block& block);
  // Lets later runs of `from` that go on to `to` be merely counted, if `to` has room for another shortcut.
  void add_shortcut(const Block& from, const Block& to, const EdgeRow& edge);
  // Counts runs of `from` and of `edge` at once.
  u64& joint_count(const Block& from, const EdgeRow& edge);

  // The function of a place. Where no symbol covers it, it becomes the start of one.
  const Function& function_of(Place& place);
  void add_vector(const Vector& vector);
  // The place that a vector's first instruction jumps to, or else the vector itself.
  Place& handler_of(const Block& vector);

 private:
  // From image, from address, to image, to address, kind.
  using EdgeKey = std::tuple<u32, u64, u32, u64, EdgeKind>;

  std::vector<Instruction> decode(std::span<const Instruction> instructions, const Placement& placement);
  Block& add_block(Place& place, std::vector<Instruction> instructions, u32 first_step);
  Place& place_at(u64 address, const Placement& placement);
  const Function& function_at(u32 image, u64 address, bool has_symbol);
  EdgeRow& edge_row(const EdgeKey& key, bool indirect);
  void read_vector_tables();
  void apply_vector(Place& place, bool is_jump);
  Placement placement_of(const Place& place) const;

  Book& book_;
  std::unique_ptr<Decoder> decoder_;
  Locator locator_;
  std::map<u32, const Image*> images_;
  std::map<std::pair<u32, u64>, Function> functions_;
  std::unordered_multimap<u64, Place> places_;
  std::deque<Block> blocks_;
  std::unordered_multimap<const Place*, Block*> blocks_by_place_;
  std::unordered_map<u64, Instruction> leading_to_;  // the instruction that falls through to an address
  std::map<EdgeKey, EdgeRow*> edges_;
  std::unordered_map<u64, u64*> joint_counts_;
  std::unordered_map<u64, Vector> vectors_;
  size_t placements_read_ = 0;
};

}  // namespace tally::guest

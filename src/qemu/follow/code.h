// Makes and keeps the guest's blocks, functions and edges. The caller holds the counter file's lock.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "qemu/decode/vector_table.h"
#include "qemu/follow/block.h"
#include "qemu/follow/locator.h"

namespace tally::guest {

// A block as QEMU has translated it.
struct Translation {
  InstructionSet set;
  std::vector<Instruction> instructions;  // undecoded
  u64 host_address = 0;                   // of the first instruction, in user mode
  bool stops_everywhere = false;          // progress is counted after every instruction
};

class Code {
 public:
  explicit Code(CounterFile& file);

  Locator& locator() { return locator_; }

  Block& add(const Translation& translation);
  // The first instructions of a block, as a block.
  Block& prefix(Block& block, u32 size);
  // From now on, progress is not counted, and a block is taken to complete as soon as it starts.
  void stop_counting_progress();

  // These return indices into Counters::edges.
  u32 edge(Block& from, const Location& to, EdgeKind kind);
  u32 entry_edge(Location& to);  // for arrivals that come from no instruction
  void count_edge(u32 edge) { file_.counters().edges.rows[edge].count++; }
  // Whether control has ever gone on from the block's last instruction to the next.
  bool has_run_past(const Block& block);

  // Lets CPUs repeat a transfer from `from`, which ended with `progress`, without the lock.
  void cache(const Block& from, u64 progress, Block& to, u32 edge, const Transfer& kind_and_frame);

  // The function of a location. Where no symbol covers it, the location becomes the start of one.
  const Function& function_of(Location& location);
  void add_vector(const Vector& vector);
  bool is_vector(u64 address) const { return vectors_.contains(address); }

  bool is_plt_header(const Block& block) const;
  const CodeAhead& ahead_of(const Block& block);
  const CodeAhead& after_call(Block& block);

 private:
  // From image, from address, to image, to address, kind.
  using EdgeKey = std::tuple<u32, u64, u32, u64, EdgeKind>;

  std::vector<Instruction> decode_in_context(const Translation& translation);
  Block& add_block(Location& location, InstructionSet set, std::vector<Instruction> instructions, u32 first_row);
  void find_crossings(Block& block);
  Location& location_at(u64 address, const Placement& placement);
  const Function& function_at(ImageAddress start, bool has_symbol, bool is_stub);
  u32 edge_between(ImageAddress from, ImageAddress to, EdgeKind kind, bool indirect);
  void read_vector_tables();
  void apply_vector(Location& location, bool is_jump);
  CodeAhead look_from(const Block& block, u64 start, bool after_call) const;

  CounterFile& file_;
  Locator locator_;
  bool counts_progress_ = true;
  std::map<u32, const Image*> images_;
  std::map<std::pair<u32, u64>, Function> functions_;
  std::unordered_multimap<u64, Location> locations_;
  std::deque<Block> blocks_;
  std::unordered_multimap<const Location*, Block*> blocks_by_location_;
  std::unordered_map<u64, Instruction> leading_to_;  // the instruction that falls through to an address
  std::unordered_set<u64> return_addresses_;
  std::map<EdgeKey, u32> edges_;
  std::unordered_map<u64, u32> edges_by_block_;  // a faster index, by block and location
  std::unordered_map<u64, Vector> vectors_;
  size_t placements_read_ = 0;
};

}  // namespace tally::guest

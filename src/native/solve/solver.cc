// From a module's counters to its blocks, edges and calls. Only the units that ran are looked at: those with a counter
// that moved, those that control was injected into, and those that the solution of another shows to be called.
#include "native/solve/solver.h"

#include <array>
#include <map>
#include <utility>

#include "native/abi/position.h"
#include "native/solve/unit_solver.h"

namespace tally::solve {
namespace {

using abi::Exit;
using abi::Link;
using abi::SiteKind;

template <typename Row, typename Key>
std::span<const Row> rows_between(const std::vector<Row>& rows, u32 begin, u32 end, Key key) {
  return {std::ranges::lower_bound(rows, begin, {}, key), std::ranges::lower_bound(rows, end, {}, key)};
}

class ModuleSolver {
 public:
  ModuleSolver(const abi::Graph& graph, const ModuleReadings& readings, ModuleId self)
      : readings_(readings), graph_(graph), self_(self), unit_(graph_) {}

  Solution run(Module& module) {
    solve_units();
    gather(module);
    return std::move(solution_);
  }

  u64 count_instructions() {
    only_counts_ = true;
    solve_units();
    return instructions_;
  }

 private:
  void solve_units() {
    find_units_with_counts();
    for (const auto& [address, count] : readings_.arrivals.rows()) inject_arrival(address, count);
    for (const auto& row : readings_.transfers.rows()) pending_[unit_of(row.key.block)];
    for (const auto& row : readings_.faults_on_entry.rows()) {
      if (const abi::Position entry = abi::find_original(graph_, row.key)) pending_[unit_of(entry.block)];
    }
    while (!pending_.empty()) {
      auto unit = pending_.extract(pending_.begin());
      solve_unit(unit.key(), unit.mapped());
    }
  }

  // What one function added to the scratch tables.
  struct FunctionRows {
    u32 function;
    u64 calls;
    std::array<size_t, 2> blocks;
    std::array<size_t, 2> edges;
    std::array<size_t, 2> frequencies;
  };

  u32 unit_of(u32 block) const { return graph_.functions[graph_.function_of(block)].unit; }
  void inject(const Injection& injection) { pending_[unit_of(injection.block)].push_back(injection); }
  u64 address_of(u32 block) const { return graph_.link_base + graph_.blocks[block].address; }

  void load_counters(const abi::Unit& unit) {
    for (const int hot : {0, 1}) {
      counters_[hot].assign(unit.counters[hot], 0);
      const u32 first = unit.first_counter[hot];
      for (const auto& row :
           rows_between(readings_.counters.rows(), first, first + unit.counters[hot], &Sums<u32>::Row::key)) {
        counters_[hot][row.key - first] = row.count;
      }
    }
  }

  // A table's target may be in any unit, so tables are read before anything is solved.
  void find_units_with_counts() {
    const u32 hot_counters = graph_.units[0].first_counter[0];
    u32 end = 0;
    for (const auto& row : readings_.counters.rows()) {
      if (row.key < end) continue;
      const int hot = row.key < hot_counters ? 1 : 0;
      const abi::Unit& unit =
          std::upper_bound(graph_.units.begin(), graph_.units.end(), row.key,
                           [hot](u32 key, const abi::Unit& u) { return key < u.first_counter[hot]; })[-1];
      end = unit.first_counter[hot] + unit.counters[hot];
      pending_[static_cast<u32>(&unit - graph_.units.begin())];
      for_each_block(graph_, unit, [&](u32 index, u32 first_counter) {
        const abi::Block& block = graph_.blocks[index];
        if (block.exit != Exit::table || block.has(abi::kIsHot) != (hot != 0)) return;
        const abi::Table& table = graph_.tables[block.taken];
        const u32 first = unit.first_counter[hot] + first_counter + abi::counters_before(block, abi::kHasEntryEdge);
        for (const auto& entry :
             rows_between(readings_.counters.rows(), first, first + table.size, &Sums<u32>::Row::key)) {
          inject({graph_.table_targets[table.first_target + entry.key - first], 0, false, entry.count});
        }
      });
    }
  }

  void inject_arrival(u32 address, i64 count) {
    const abi::Position position = (graph_.is_in_copy(address) ? abi::find_copy : abi::find_original)(graph_, address);
    const abi::Block* block = position ? &graph_.blocks[position.block] : nullptr;
    const bool is_past_table =
        block != nullptr && position.state == abi::Span::body && block->exit == Exit::table && position.is_counted;
    if (!position.is_clean || is_past_table) solution_.half_made_counts += count < 0 ? -static_cast<u64>(count) : 0;
    if (block == nullptr) return;
    switch (position.state) {
      case abi::Span::calling:
        if (block->has(abi::kHasEntryEdge)) return;
        [[fallthrough]];
      case abi::Span::arrived:
      case abi::Span::body: return inject({position.block, static_cast<u8>(position.done), position.is_counted, count});
      case abi::Span::on_taken_edge:
      case abi::Span::on_next_edge:
      case abi::Span::leaving:
        if (block->exit == Exit::branch) inject({position.block, block->instructions, true, count});
        if (block->body_is_known()) inject({position.block, static_cast<u8>(block->instructions - 1), false, count});
        return;
      default: return;
    }
  }

  std::span<const Sums<Transfer>::Row> transfers_of(u32 function) const {
    return rows_between(readings_.transfers.rows(), graph_.functions[function].first_block, graph_.end_block(function),
                        [](const Sums<Transfer>::Row& row) { return row.key.block; });
  }

  void solve_unit(u32 index, std::vector<Injection>& injections) {
    const abi::Unit& unit = graph_.units[index];
    const std::span members(graph_.members.begin() + unit.first_member, unit.members);
    load_counters(unit);
    unit_.begin(unit, counters_);
    for (const u32 function : members) {
      for (const auto& [transfer, count] : transfers_of(function)) {
        if (transfer.kind == SiteKind::call || transfer.kind == SiteKind::jump)
          unit_.add_to_body(transfer.block, count);
      }
    }
    unit_.solve(injections);
    injections_ = injections;
    current_unit_ = index;
    for (const u32 function : members) write_function(function);
  }

  u64 checked(u64 count) {
    if (static_cast<i64>(count) >= 0) return count;
    solution_.contradictions++;
    solution_.worst_contradiction = std::max(solution_.worst_contradiction, -count);
    return 0;
  }

  // Takes the leading rows that belong to `block`.
  template <typename Row, typename BlockOf>
  static std::span<const Row> take(std::span<const Row>& rows, u32 block, BlockOf block_of) {
    size_t count = 0;
    while (count < rows.size() && block_of(rows[count]) == block) count++;
    return std::exchange(rows, rows.subspan(count)).first(count);
  }

  void write_function(u32 index) {
    const abi::Function& function = graph_.functions[index];
    rows_ = {index, 0, {scratch_.blocks.size()}, {scratch_.edges.size()}, {solution_.frequencies.size()}};
    for (const auto& row :
         rows_between(readings_.faults_on_entry.rows(), function.address, function.address + 1, &Sums<u32>::Row::key)) {
      rows_.calls += row.count;
    }
    std::span transfers = transfers_of(index);
    for (const BlockFlow& flow :
         unit_.flows().subspan(function.blocks_before, graph_.end_block(index) - function.first_block)) {
      const std::span own = take(injections_, flow.block, [](const Injection& row) { return row.block; });
      const std::span sent = take(transfers, flow.block, [](const Sums<Transfer>::Row& row) { return row.key.block; });
      if ((flow.body | flow.taken | flow.next) == 0 && own.empty()) continue;
      if (only_counts_) {
        count_block(flow, own);
        continue;
      }
      if (flow.block == function.first_block) rows_.calls += count_of(0, flow, own);
      write_block(flow, own, sent);
    }
    rows_.blocks[1] = scratch_.blocks.size();
    rows_.edges[1] = scratch_.edges.size();
    rows_.frequencies[1] = solution_.frequencies.size();
    if (rows_.blocks[0] < rows_.blocks[1] || rows_.edges[0] < rows_.edges[1] || rows_.calls != 0)
      functions_.push_back(rows_);
  }

  // How often the block's instruction of this index ran; past the last, how often control left the block.
  static u64 count_of(u32 instruction, const BlockFlow& flow, std::span<const Injection> injections) {
    u64 count = flow.body;
    for (const Injection& injection : injections) {
      if (injection.is_counted && instruction >= injection.done) count += injection.count;
      if (!injection.is_counted && instruction < injection.done) count -= injection.count;
    }
    return count;
  }

  void count_block(const BlockFlow& flow, std::span<const Injection> injections) {
    const abi::Block& block = graph_.blocks[flow.block];
    const bool is_split = std::ranges::any_of(injections, splits_block);
    for (u32 i = 0; i < (is_split ? block.instructions : 1); i++) {
      instructions_ += checked(count_of(i, flow, injections)) * (is_split ? 1 : block.instructions);
    }
    write_edges(flow, 0, count_of(block.instructions, flow, injections));
  }

  static bool splits_block(const Injection& at) { return at.done > 0 || at.is_counted; }

  void write_block(const BlockFlow& flow, std::span<const Injection> injections,
                   std::span<const Sums<Transfer>::Row> transfers) {
    const abi::Block& block = graph_.blocks[flow.block];
    u8 lengths[256];
    u64 last = 0;
    abi::Cursor cursor(graph_, flow.block);
    for (; !cursor.at_end(); cursor.advance()) {
      lengths[cursor.done] = cursor.original_length();
      last = graph_.link_base + cursor.original;
    }
    const bool is_split = std::ranges::any_of(injections, splits_block);
    u64 address = address_of(flow.block);
    for (u32 begin = 0, end = 0; begin < block.instructions; begin = end) {
      const u64 count = is_split ? count_of(begin, flow, injections) : flow.body;
      for (end = is_split ? begin + 1 : block.instructions;
           end < block.instructions && count_of(end, flow, injections) == count;)
        end++;
      if (checked(count) != 0) scratch_.add_block(address, count, std::span(lengths + begin, end - begin));
      for (u32 i = begin; is_split && i < end; i++) address += lengths[i];
    }
    write_edges(flow, last, is_split ? count_of(block.instructions, flow, injections) : flow.body);
    for (const auto& [transfer, count] : transfers) write_transfer(block, last, transfer, count);
    if (static_cast<i64>(flow.body) > 0) {
      solution_.frequencies.push_back(
          {flow.block, static_cast<float>(flow.body), static_cast<float>(std::min(flow.taken, flow.body))});
    }
  }

  void add_edge(const Edge& edge) {
    if (only_counts_ || checked(edge.count) == 0) return;
    scratch_.edges.push_back(edge);
    const bool is_loop = edge.kind != EdgeKind::call && edge.to_module == self_ &&
                         edge.to == graph_.link_base + graph_.functions[rows_.function].address;
    if (is_loop) rows_.calls -= edge.count;
  }

  void write_link(u64 from, Link link, u32 target, EdgeKind kind, u64 count) {
    if (count == 0 || link == Link::none || link == Link::far) return;
    add_edge({from, address_of(target), count, self_, kind, false});
    if (link != Link::entry || graph_.blocks[target].has(abi::kHasEntryEdge)) return;
    // Units that derive their calls come later; the test guards against a damaged graph.
    const u32 unit = unit_of(target);
    if (unit <= current_unit_) return;
    std::vector<Injection>& injections = pending_[unit];
    if (injections.empty() || injections.back().block != target || injections.back().done != 0 ||
        injections.back().count < 0) {
      injections.push_back({target, 0, false, 0});
    }
    injections.back().count = static_cast<i64>(injections.back().count + count);
  }

  void write_edges(const BlockFlow& flow, u64 from, u64 leaving) {
    const abi::Block& block = graph_.blocks[flow.block];
    write_link(from, block.taken_link, block.taken, block.exit == Exit::call ? EdgeKind::call : EdgeKind::jump,
               block.exit == Exit::branch ? flow.taken : leaving);
    write_link(from, block.next_link, block.next, EdgeKind::fall_through,
               block.exit == Exit::fall ? leaving : flow.next);
    if (block.exit != Exit::table || only_counts_) return;
    const abi::Table& table = graph_.tables[block.taken];
    for (u32 i = 0; i < table.size; i++) {
      const u64 count = counters_[block.has(abi::kIsHot) ? 1 : 0][flow.first_table_counter + i];
      if (count != 0)
        add_edge({from, address_of(graph_.table_targets[table.first_target + i]), count, self_, EdgeKind::jump, true});
    }
  }

  void write_transfer(const abi::Block& block, u64 from, const Transfer& transfer, u64 count) {
    if (transfer.to_module == kNoModule) return;
    const EdgeKind kind = transfer.kind == SiteKind::far_next ? EdgeKind::fall_through
                          : block.is_call()                   ? EdgeKind::call
                                                              : EdgeKind::jump;
    add_edge({from, transfer.to, count, transfer.to_module, kind,
              transfer.kind != SiteKind::far_next && transfer.kind != SiteKind::far_taken});
  }

  // In the order of addresses, which leaves little for normalize() to do.
  void gather(Module& module) {
    std::ranges::sort(functions_, {}, &FunctionRows::function);
    const std::vector<abi::BlockFrequency> frequencies = std::exchange(solution_.frequencies, {});
    solution_.frequencies.reserve(frequencies.size());
    module.blocks.reserve(scratch_.blocks.size());
    module.instruction_lengths.reserve(scratch_.instruction_lengths.size());
    module.edges.reserve(scratch_.edges.size());
    for (const FunctionRows& rows : functions_) {
      module.functions.push_back(function_row(graph_, rows.function));
      module.functions.back().calls = checked(rows.calls);
      for (size_t i = rows.blocks[0]; i < rows.blocks[1]; i++) {
        const Block& block = scratch_.blocks[i];
        module.add_block(block.address, block.count, scratch_.lengths_of(block));
      }
      module.edges.insert(module.edges.end(), scratch_.edges.data() + rows.edges[0],
                          scratch_.edges.data() + rows.edges[1]);
      solution_.frequencies.insert(solution_.frequencies.end(), frequencies.data() + rows.frequencies[0],
                                   frequencies.data() + rows.frequencies[1]);
    }
  }

  const ModuleReadings& readings_;
  const abi::Graph& graph_;
  ModuleId self_;
  UnitSolver unit_;
  std::map<u32, std::vector<Injection>> pending_;  // by unit
  std::vector<u64> counters_[2];
  u32 current_unit_ = 0;
  std::span<const Injection> injections_;  // of the current unit's blocks that are not yet written
  FunctionRows rows_{};
  std::vector<FunctionRows> functions_;
  Module scratch_;
  Solution solution_;
  bool only_counts_ = false;  // it writes no rows, and only sums the instructions
  u64 instructions_ = 0;
};

}  // namespace

Function function_row(const abi::Graph& graph, u32 function) {
  const abi::Function& row = graph.functions[function];
  return {graph.link_base + row.address, row.size, &graph.text[row.name]};
}

Solution solve_module(const abi::Graph& graph, const ModuleReadings& readings, ModuleId self, Module& module) {
  return ModuleSolver(graph, readings, self).run(module);
}

u64 solve_instruction_total(const abi::Graph& graph, const ModuleReadings& readings) {
  return ModuleSolver(graph, readings, kNoModule).count_instructions();
}

}  // namespace tally::solve

#include "qemu/record/profile_builder.h"

#include <fmt/format.h>

#include "profile/names/names.h"

namespace tally::guest {

void ProfileBuilder::add(GuestProcess& process, const Snapshot& snapshot, std::vector<Thread> threads,
                         Process identity) {
  add_counts(process, snapshot);
  add_gaps(process, snapshot);
  for (Thread& thread : threads) {
    if (!thread.stacks.empty()) profile_.threads.push_back(std::move(thread));
  }
  for (const NodeRow& node : snapshot.nodes) identity.instructions += node.self;
  profile_.processes.push_back(std::move(identity));
}

void ProfileBuilder::add_counts(GuestProcess& process, const Snapshot& snapshot) {
  Counters& counters = process.counters();
  for (const BlockRow& block : snapshot.blocks) {
    if (block.count == 0) continue;
    const std::span instructions(&counters.instructions.rows[block.first_instruction], block.instructions);
    counts_[process.place_of(block.start).module].add_block(block.start.address, instructions, block.count);
  }
  for (const EdgeRow& edge : snapshot.edges) {
    if (edge.count == 0) continue;
    const Frame from = process.place_of(edge.from);
    const Frame to = process.place_of(edge.to);
    if (from.module != kNoModule) {
      counts_[from.module].add_edge({from.address, to.address, edge.count, to.module, edge.kind, edge.indirect},
                                    from.module);
    }
    if (from.module == to.module && edge.kind == EdgeKind::fall_through) continue;
    const bool is_local_jump = from.module == to.module && edge.kind == EdgeKind::jump;
    counts_[to.module].add_arrival(to.address, is_local_jump ? std::optional(from.address) : std::nullopt, edge.count);
  }
  for (u32 function = kLostFunction + 1; function < counters.functions.size; function++) {
    const Frame frame = process.frame_of(function);
    counts_[frame.module].add_function(frame.address);
  }
}

std::string ProfileBuilder::describe_place(Frame place) const {
  const Image* image = place.module < modules_.size() ? modules_.image(place.module) : nullptr;
  const symbols::NamedRange* function = image != nullptr ? image->function_at(place.address) : nullptr;
  if (function == nullptr) return fmt::format("{:#x}", place.address);
  return fmt::format("{}+{:#x}", symbol_name(function->symbol, function->address), place.address - function->address);
}

void ProfileBuilder::add_gaps(GuestProcess& process, const Snapshot& snapshot) {
  const Status& status = process.status();
  const auto add = [&](GapKind kind, u64 count, std::string detail) {
    if (count > 0) profile_.gaps.push_back({.kind = kind, .detail = std::move(detail), .count = count});
  };
  add(GapKind::stacks_lost, status.problems[kUnknownTransfer],
      fmt::format(
          "the guest made a jump or task switch that fits no rule, first to {}, so tasks and their stacks may be wrong",
          describe_place(process.place_of(status.first_unknown_transfer))));
  add(GapKind::stacks_lost, status.problems[kRestartedTask],
      "hundreds of tasks began on one stack; if the kernel did not create them, they are parts of other tasks");
  add(GapKind::stacks_lost, status.problems[kTooManyFrames], "the guest has more call paths than tally has room for");
  add(GapKind::unexplained, status.problems[kUnknownFault],
      "this build of QEMU hides the cause of a trap, so an instruction that faulted may be counted; use a "
      "distribution's build, or QEMU 9.0 or later");
  add(GapKind::stacks_folded, status.problems[kTooManyContexts],
      fmt::format("the tasks past the first {} share one row; raise --max-contexts", max_contexts_));
  add(GapKind::cut_off, snapshot.doubtful_blocks, "QEMU ended in the middle of a block");
  add(GapKind::uncounted_process, status.replaced_by[0] != '\0' ? 1 : 0, status.replaced_by);
  add(GapKind::still_running, process.is_running() ? 1 : 0, "the guest");
}

Profile ProfileBuilder::finish(Architecture architecture) && {
  for (ModuleId id = 0; id < modules_.size(); id++) {
    Module& module = profile_.modules.emplace_back(modules_.identity(id));
    module.architecture = architecture;
    counts_[id].fill(module, id, modules_.image(id));
  }
  return std::move(profile_);
}

}  // namespace tally::guest

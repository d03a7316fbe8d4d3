#include "views/source/inline_paths.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "profile/analysis/counts.h"
#include "profile/analysis/inlined.h"
#include "profile/model/module_order.h"
#include "profile/model/query.h"
#include "profile/names/function_filter.h"
#include "profile/names/names.h"

namespace tally::source {
namespace {

// No machine has code from here to twice this.
constexpr u64 kFirstMadeUpAddress = u64{1} << 62;

u64 made_up_address(const SourceFunction& function) {
  const std::string key = fmt::format("{} {} {}", function.name, function.declared->file, function.declared->line);
  return kFirstMadeUpAddress + std::hash<std::string>()(key) % kFirstMadeUpAddress;
}

bool is_made_up(Frame frame) { return frame.address / kFirstMadeUpAddress == 1; }

}  // namespace

InlinePaths::InlinePaths(Positions& positions, const InlineChoice& choice)
    : positions_(positions), has_inlined_code_(positions.profile().modules.size()) {
  const std::vector<Copy> copies = find_inlined_code();
  name_frames(copies);
  choose_frames(copies, choice);
}

// Each position of inlined code that ran, once.
std::vector<InlinePaths::Copy> InlinePaths::find_inlined_code() {
  const std::vector<Module>& modules = positions_.profile().modules;
  std::vector<Copy> copies;
  std::vector<bool> is_known;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (modules[id].blocks.empty() || positions_.binaries().debug_info(id).empty()) continue;
    for (const InstructionCount& instruction : instruction_counts(modules[id])) {
      const u32 position = positions_.at({id, instruction.address});
      if (position == kNone || positions_[position].outer == kNone) continue;
      if (position >= is_known.size()) is_known.resize(position + 1);
      if (is_known[position]) continue;
      is_known[position] = has_inlined_code_[id] = true;
      copies.push_back({position, {id, function_at(modules[id], instruction.address)->address}});
    }
  }
  path_of_position_.assign(is_known.size(), kNoNode);
  return copies;
}

void InlinePaths::name_frames(const std::vector<Copy>& copies) {
  const std::vector<Module>& modules = positions_.profile().modules;
  std::vector<const Function*> listed;
  const auto rank = [](const Function& f) { return source_symbol(f.symbol).size() != f.symbol.size(); };
  for (ModuleId id = 0; id < modules.size(); id++) {
    for (const Function& function : has_inlined_code_[id] ? modules[id].functions : std::span<const Function>()) {
      const u32 position = positions_.outermost(positions_.at({id, function.address}));
      if (position == kNone || positions_[position].function == kNone) continue;
      if (function.symbol.empty() || whole_function_symbol(function.symbol) != function.symbol) continue;
      listed.resize(positions_.function_count());
      const Function*& best = listed[positions_[position].function];
      if (best == nullptr || rank(function) < rank(*best)) best = &function;
    }
  }
  listed.resize(positions_.function_count());
  frame_of_function_.resize(listed.size());
  for (const Copy& copy : copies) {
    for (Position at = positions_[copy.position]; at.outer != kNone; at = positions_[at.outer]) {
      if (at.function == kNone || frame_of_function_[at.function].module != kNoModule) continue;
      const SourceFunction& function = positions_.function(at.function);
      const Function* own = listed[at.function];
      frame_of_function_[at.function] = {function.module, own != nullptr ? own->address : made_up_address(function)};
    }
  }
}

Function InlinePaths::listing_of(u32 function) const {
  const Frame frame = frame_of_function_[function];
  if (!is_made_up(frame)) return *function_starting_at(positions_.profile().modules[frame.module], frame.address);
  return {.address = frame.address, .symbol = positions_.function(function).symbol()};
}

void InlinePaths::choose_frames(const std::vector<Copy>& copies, const InlineChoice& choice) {
  const Profile& profile = positions_.profile();
  std::vector<bool> is_wanted(frame_of_function_.size(), choice.is_all);
  // Whether a glob may leave out scopes depends on all the functions that there are.
  std::vector<Module> candidates(1);
  std::vector<u32> inlined;
  for (u32 id = 0; id < is_wanted.size() && !choice.is_all; id++) {
    if (frame_of_function_[id].module == kNoModule) continue;
    is_wanted[id] = choice.is_wanted && choice.is_wanted(positions_.function(id));
    inlined.push_back(id);
    candidates.front().functions.push_back(listing_of(id));
  }
  struct Matches {
    FunctionFilter filter;
    std::vector<bool> functions;
    Frame host;
    bool of_host = false;
  };
  std::vector<Matches> lists;
  for (const std::vector<std::string>& globs : choice.globs) {
    if (globs.empty() || choice.is_all) continue;
    if (lists.empty()) std::ranges::move(function_lists(), std::back_inserter(candidates));
    Matches& list = lists.emplace_back(Matches{{candidates, globs}, std::vector<bool>(is_wanted.size())});
    for (size_t i = 0; i < inlined.size(); i++)
      list.functions[inlined[i]] = list.filter.matches(candidates.front(), candidates.front().functions[i]);
  }

  for (const Copy& copy : copies) {
    std::vector<bool> is_inside;
    for (Matches& list : lists) {
      if (std::exchange(list.host, copy.host) != copy.host) list.of_host = list.filter.matches(profile, copy.host);
      is_inside.push_back(list.of_host);
    }
    add_path(copy.position, [&](u32 function) {
      bool is_kept = is_wanted[function];
      for (size_t i = 0; i < lists.size(); i++) {
        if (!is_inside[i] && lists[i].functions[function]) is_inside[i] = is_kept = true;
      }
      return is_kept;
    });
  }
}

// A function that is inlined in itself stays one frame. GCC does that when it splits off `f.part.0` and takes it back.
void InlinePaths::add_path(u32 position, const std::function<bool(u32)>& is_wanted) {
  std::vector<u32> functions;
  for (u32 at = position; at != kNone; at = positions_[at].outer) functions.push_back(positions_[at].function);
  u32 path = kNoNode;
  u32 outer = functions.back();
  for (size_t i = functions.size() - 1; i-- > 0;) {
    const u32 function = functions[i];
    if (function == kNone || function == outer || !is_wanted(function)) continue;
    path = tree_.child(path, frame_of_function_[function]);
    if (used_frames_.intern(frame_of_function_[function]) == used_functions_.size())
      used_functions_.push_back(function);
    outer = function;
  }
  path_of_position_[position] = path;
}

u32 InlinePaths::at(Frame instruction) {
  if (!has_inlined_code(instruction.module)) return kNoNode;
  const u32 position = positions_.at(instruction);
  return position < path_of_position_.size() ? path_of_position_[position] : kNoNode;
}

Frame InlinePaths::owner_of(Frame instruction) {
  if (const u32 path = at(instruction); path != kNoNode) return tree_[path].frame;
  return {instruction.module,
          function_at(positions_.profile().modules[instruction.module], instruction.address)->address};
}

u32 InlinePaths::source_of(Frame function) const {
  const u32 id = used_frames_.find(function);
  return id == FrameIndex::kAbsent ? kNone : used_functions_[id];
}

void InlinePaths::add_functions(std::vector<Module>& modules) const {
  for (const u32 function : used_functions_) {
    const Frame frame = frame_of_function_[function];
    if (!is_made_up(frame)) continue;
    modules[frame.module].functions.push_back(listing_of(function));
    modules[frame.module].attributes.push_back(
        {frame.address, std::string(kInlinedAttribute), std::string(positions_.function(function).declared->file)});
  }
}

std::vector<Module> InlinePaths::function_lists() const {
  std::vector<Module> lists;
  for (const Module& module : positions_.profile().modules)
    lists.push_back({.functions = module.functions, .attributes = module.attributes});
  add_functions(lists);
  std::ranges::for_each(lists, normalize_module);
  return lists;
}

}  // namespace tally::source

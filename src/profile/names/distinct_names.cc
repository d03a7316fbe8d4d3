#include "profile/names/distinct_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <vector>

#include "base/support/file.h"
#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally {
namespace {

using Names = std::map<Frame, std::string>;

std::string_view module_name(const Profile& profile, Frame frame) {
  return base_name(profile.modules[frame.module].path);
}

// The names that one caller calls in several modules. Two builds of one file count as one module.
std::set<std::string> names_that_meet(const Profile& profile, const Names& names) {
  std::map<std::string_view, std::set<std::string_view>> modules;
  for (const auto& [frame, name] : names) modules[name].insert(module_name(profile, frame));
  std::set<Frame> candidates;
  for (const auto& [frame, name] : names) {
    if (modules[name].size() > 1) candidates.insert(frame);
  }
  std::set<std::string> meeting;
  std::map<std::tuple<std::string_view, Frame, std::string_view>, std::string_view> first_module;
  for (const Thread& thread : profile.threads) {
    for (const StackNode& node : thread.stacks) {
      if (node.parent == kNoNode || !candidates.contains(node.frame)) continue;
      const Frame caller = thread.stacks[node.parent].frame;
      const std::string& name = names.at(node.frame);
      const std::string_view module = module_name(profile, node.frame);
      if (first_module.try_emplace({thread.program, caller, name}, module).first->second != module)
        meeting.insert(name);
    }
  }
  return meeting;
}

std::map<Frame, u64> instructions_by_function(const Profile& profile) {
  std::map<Frame, u64> instructions;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const Block& block : profile.modules[id].blocks) {
      add_to(instructions[{id, function_at(profile.modules[id], block.address)->address}],
             saturating_product(block.count, block.instructions));
    }
  }
  return instructions;
}

// `frames` share one name, and the first keeps it if it is a real one.
void tell_apart(const Profile& profile, const std::vector<Frame>& frames, Names& names) {
  std::map<std::string_view, size_t> in_module;
  for (const Frame frame : frames) in_module[module_name(profile, frame)]++;
  std::map<std::string, size_t> uses;
  for (const Frame frame : frames) {
    const bool is_nameless = frame_symbol(profile, frame).empty();
    if (frame == frames.front() && !is_nameless) continue;
    const std::string_view module = module_name(profile, frame);
    std::string& name = names[frame];
    name += is_nameless || in_module[module] == 1 ? fmt::format(" ({})", module)
                                                  : fmt::format(" ({:#x} in {})", frame.address, module);
    if (const size_t number = ++uses[name]; number > 1) name += fmt::format(" #{}", number);
  }
}

}  // namespace

DistinctNames::DistinctNames(const Profile& profile, Among among) {
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const Function& function : profile.modules[id].functions) {
      names_.emplace_hint(names_.end(), Frame{id, function.address}, function_name(function));
    }
  }
  // A module that ran uncounted, such as the vDSO, lists no functions but can still have frames.
  const auto add = [&](Frame frame) {
    if (frame.module != kNoModule && !names_.contains(frame)) names_[frame] = frame_name(profile, frame);
  };
  std::ranges::for_each(profile.timeline.frames, add);
  FrameIndex seen;
  u32 count = 0;
  for (const Thread& thread : profile.threads) {
    for (const StackNode& node : thread.stacks) {
      if (seen.intern(node.frame) < count) continue;
      count++;
      add(node.frame);
    }
  }
  const bool is_flat = among == Among::all_functions || !has_stacks(profile);
  const std::set<std::string> meeting = is_flat ? std::set<std::string>() : names_that_meet(profile, names_);
  std::map<std::pair<std::string, ModuleId>, std::vector<Frame>> groups;
  for (const auto& [frame, name] : names_) {
    const bool spans_modules = is_flat || meeting.contains(name) || frame_symbol(profile, frame).empty();
    groups[{name, spans_modules ? kNoModule : frame.module}].push_back(frame);
  }
  std::map<Frame, u64> instructions = instructions_by_function(profile);
  for (auto& [key, frames] : groups) {
    if (frames.size() == 1) continue;
    sort_greatest_first(
        frames, [&](Frame frame) { return std::pair(profile.modules[frame.module].is_program, instructions[frame]); });
    tell_apart(profile, frames, names_);
  }
  for (const Frame frame : {kLostFrames, kFoldedCalls, kFoldedMiddle}) names_[frame] = frame_name(profile, frame);
}

}  // namespace tally

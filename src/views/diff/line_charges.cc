#include "views/diff/line_charges.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/support/saturate.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"

namespace tally::diff {
namespace {

using source::kNone;

class Charger {
 public:
  Charger(SideSource& side, LibraryCode library_code)
      : side_(side), modules_(side.profile.modules), library_code_(library_code) {}

  // Instructions come first, since they decide which library functions are mixed.
  void add(std::string_view metric, u64 LineCost::* field) {
    for (Host& host : hosts_) host.left = 0;
    for (ModuleId id = 0; id < modules_.size(); id++) add_module(id, metric, field);
    if (library_code_ != LibraryCode::where_inlined_or_called) return;
    for (const Thread& thread : side_.profile.threads) move_to_callers(thread, metric, field);
    for (const Host& host : hosts_) {
      if (host.left == 0) continue;
      const u32 line = host.calling_lines.size() == 1 ? *host.calling_lines.begin() : kNone;
      add_to((line != kNone ? charges_[line] : charge(host.first)).cost.*field, host.left);
    }
  }

  std::vector<LineCharge> release() { return std::move(charges_); }

 private:
  struct Place {
    Frame instruction;
    symbols::SourceLine at;
    bool is_in_project = false;
    bool lacks_line = false;
  };
  // A function of a library. What cannot go to a line of the project stays on its first line.
  struct Host {
    Place first;
    u64 left = 0;  // of its library code
    // If it inlines code of the project, as std::sort does a lambda, the stacks do not say how much library code each
    // call ran. That is moved only if one line made all the calls.
    bool is_mixed = false;
    std::set<u32> calling_lines;
  };

  bool is_in_project(const symbols::SourceLine& at) {
    const auto [entry, is_new] = is_project_file_.try_emplace(at.source);
    if (is_new) entry->second = !at.file.empty() && !is_system_source(at.file);
    return entry->second;
  }

  // Code to which the compiler gave no line counts where its function is declared.
  Place place_of(Frame instruction) {
    const symbols::DebugInfo& debug_info = side_.binaries.debug_info(instruction.module);
    const symbols::SourceLine own = debug_info.line_at(instruction.address);
    if (library_code_ == LibraryCode::on_own_lines || is_system_module(modules_[instruction.module]))
      return {instruction, own};
    if (own.line != 0 && is_in_project(own)) return {instruction, own, true};
    for (const auto& [function, at] : debug_info.frames_at(instruction.address)) {
      const symbols::SourceLine line =
          at.line != 0
              ? at
              : symbols::SourceLine{.file = function->file, .line = function->line, .source = function->source};
      if (line.line != 0 && is_in_project(line)) return {instruction, line, true, at.line == 0};
    }
    return {instruction, own};
  }

  // clang gives no line to code that it merged or moved. That joins the line before it, or else the one after it, if
  // that ran equally often, and so is likely in the same block.
  static void lend_lines(std::vector<std::pair<Place, u64>>& places) {
    const auto lend = [&](size_t from, size_t to) {
      const auto& [lender, value] = places[from];
      Place& place = places[to].first;
      if (place.lacks_line && lender.is_in_project && !lender.lacks_line && value == places[to].second) place = lender;
    };
    for (size_t i = 1; i < places.size(); i++) lend(i - 1, i);
    for (size_t i = places.size(); i-- > 1;) lend(i, i - 1);
  }

  LineCharge& charge(const Place& place) {
    const u32 line = side_.positions.line_id(place.at);
    if (line >= charges_.size()) charges_.resize(line + 1);
    LineCharge& charge = charges_[line];
    const bool is_own = !side_.is_shared(place.instruction.module);
    if (charge.instruction.module == kNoModule || (is_own && !charge.is_in_own_module))
      charge.instruction = place.instruction;
    charge.is_in_own_module |= is_own;
    charge.columns |= u64{1} << place.at.column % 64;
    return charge;
  }

  // Without debug info, all of a function's instructions have the same place.
  std::vector<Series::Row> values_to_charge(ModuleId id, std::string_view metric) {
    const Module& module = modules_[id];
    if (module.functions.empty()) return {};
    if (!side_.binaries.debug_info(id).empty()) return address_values(module, metric);
    const std::vector<u64> values = function_values(module, metric);
    std::vector<Series::Row> rows;
    for (size_t i = 0; i < values.size(); i++) {
      if (values[i] > 0) rows.push_back({module.functions[i].address, values[i]});
    }
    return rows;
  }

  // Null for a function of the project.
  Host* host_for(ModuleId module, const Function& function) {
    const Frame frame = side_.positions.frame_of(module, function);
    if (const u32 known = host_index_.find(frame); known != kNone) return &hosts_[known];
    const Place first = place_of(frame);
    if (first.is_in_project) return nullptr;
    host_index_.intern(frame);
    return &hosts_.emplace_back(Host{first});
  }

  void add_module(ModuleId id, std::string_view metric, u64 LineCost::* field) {
    const Module& module = modules_[id];
    const std::vector<Series::Row> rows = values_to_charge(id, metric);
    std::vector<std::pair<Place, u64>> places;
    for (auto row = rows.begin(); row != rows.end();) {
      const Function* function = function_at(module, row->place);
      const u64 last = function == &module.functions.back() ? kMaxCount : function[1].address - 1;
      places.clear();
      for (; row != rows.end() && row->place <= last; ++row)
        places.emplace_back(place_of({id, row->place}), row->value);
      lend_lines(places);
      Host* host = library_code_ == LibraryCode::where_inlined_or_called ? host_for(id, *function) : nullptr;
      for (const auto& [place, value] : places) {
        if (host != nullptr) host->is_mixed |= place.is_in_project;
        add_to(host != nullptr && !place.is_in_project ? host->left : charge(place).cost.*field, value);
      }
    }
  }

  // The line of the project that a call site is on, or kNone.
  u32 line_of_site(Frame site) {
    const u32 id = site_index_.intern(site);
    if (id < site_lines_.size()) return site_lines_[id];
    const Place place = place_of(site);
    if (place.is_in_project) charge(place);
    return site_lines_.emplace_back(place.is_in_project ? side_.positions.line_id(place.at) : kNone);
  }

  void move_to_callers(const Thread& thread, std::string_view metric, u64 LineCost::* field) {
    const std::vector<u64> values = node_values(thread, metric);
    std::vector<u32> lines(values.size(), kNone);
    for (size_t i = 0; i < values.size(); i++) {
      const StackNode& node = thread.stacks[i];
      if (node.parent != kNoNode) {
        const u32 line = node.site == 0 ? kNone : line_of_site({thread.stacks[node.parent].frame.module, node.site});
        lines[i] = line != kNone ? line : lines[node.parent];
      }
      const u32 host = host_index_.find(node.frame);
      if (host != kNone && hosts_[host].is_mixed) hosts_[host].calling_lines.insert(lines[i]);
      if (host == kNone || hosts_[host].is_mixed || lines[i] == kNone) continue;
      const u64 value = std::min(values[i], hosts_[host].left);
      hosts_[host].left -= value;
      add_to(charges_[lines[i]].cost.*field, value);
    }
  }

  SideSource& side_;
  const std::vector<Module>& modules_;
  LibraryCode library_code_;
  std::vector<LineCharge> charges_;
  std::unordered_map<const symbols::SourceFile*, bool> is_project_file_;
  FrameIndex host_index_;
  std::vector<Host> hosts_;
  FrameIndex site_index_;
  std::vector<u32> site_lines_;
};

}  // namespace

bool has_all_call_sites(const Profile& profile) {
  const auto is_placeholder = [](const StackNode& node) { return node.frame.module == kNoModule; };
  return has_stacks(profile) && !has_gap(profile, GapKind::stacks_lost) && !has_gap(profile, GapKind::old_stacks) &&
         std::ranges::none_of(profile.threads,
                              [&](const Thread& thread) { return std::ranges::any_of(thread.stacks, is_placeholder); });
}

std::vector<LineCharge> charge_lines(SideSource& side, const std::string& metric, LibraryCode library_code) {
  Charger charger(side, library_code);
  charger.add(kInstructions, &LineCost::instructions);
  if (metric != kInstructions) charger.add(metric, &LineCost::value);
  std::vector<LineCharge> charges = charger.release();
  for (LineCharge& charge : charges) {
    if (metric == kInstructions) charge.cost.value = charge.cost.instructions;
  }
  return charges;
}

}  // namespace tally::diff

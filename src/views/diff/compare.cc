#include "views/diff/compare.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/support/error.h"
#include "profile/analysis/inlined.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "views/diff/build_notes.h"
#include "views/diff/function_rows.h"
#include "views/diff/inlining.h"
#include "views/diff/lines.h"
#include "views/diff/renames.h"
#include "views/report/notes.h"
#include "views/source/inlines.h"

namespace tally::diff {
namespace {

// A baseline of version 1 has no code hashes, and must still be known for the same file.
void share_code_hashes(Profile& profile, const Profile& other) {
  bool has_changed = false;
  for (Module& module : profile.modules) {
    if (!module.code_hash.empty() || module.content_hash.empty()) continue;
    const auto twin = std::ranges::find(other.modules, module.content_hash, &Module::content_hash);
    if (twin == other.modules.end() || twin->code_hash.empty()) continue;
    module.code_hash = twin->code_hash;
    has_changed = true;
  }
  if (has_changed) normalize(profile);
}

// Two copies of one file must agree on names, even if one is stripped or lies elsewhere.
void share_names(Profile& profile, const Profile& other) {
  for (Module& module : profile.modules) {
    const Module* twin = same_file_in(other, module);
    if (twin == nullptr) continue;
    for (Function& function : module.functions) {
      const Function* known = function_starting_at(*twin, function.address);
      if (known != nullptr && !known->symbol.empty()) function.symbol = known->symbol;
    }
  }
}

void require_stacks_in(const NamedProfile& input, std::string_view flag) {
  if (!has_stacks(input.profile)) fail("{} needs stacks, and {} has none; record it with --stacks", flag, input.file);
}

void choose_measures(const NamedProfile& before, const NamedProfile& after, Comparison& result) {
  const auto has = [](const NamedProfile& input, const Metric& metric) {
    return std::ranges::count(metrics_of(input.profile), metric.name, &Metric::name) > 0;
  };
  for (const Metric& metric : metrics_of(after.profile)) {
    if (has(before, metric) && metric.name != kTakenBranches) result.measures.push_back(metric);
  }
  result.measures.insert(result.measures.begin() + kTakenBranchesAt, {std::string(kTakenBranches), "count"});
  result.chosen = std::ranges::find(result.measures, result.request.metric, &Metric::name) - result.measures.begin();
  for (const NamedProfile* input : {&before, &after}) {
    const Metric metric = require_metric(input->profile, result.request.metric, input->file);
    if (metric.kind == MetricKind::exact) continue;
    result.notes.push_back(fmt::format("{}: {} is {}", input->file, metric.name, report::describe_kind(metric)));
  }
}

std::vector<Benchmark> pair_benchmarks(const BenchmarkCosts& before, const BenchmarkCosts& after) {
  std::map<std::string, Benchmark> by_name;
  for (const auto& [name, cost] : before) by_name[name].before = cost;
  for (const auto& [name, cost] : after) by_name[name].after = cost;
  std::vector<Benchmark> benchmarks;
  benchmarks.reserve(by_name.size());
  for (auto& [name, benchmark] : by_name)
    benchmarks.push_back({name, std::move(benchmark.before), std::move(benchmark.after)});
  return benchmarks;
}

void check_request(const NamedProfile& before, const NamedProfile& after, const Request& request) {
  if ((has_ir(before.profile) || has_ir(after.profile)) &&
      (has_machine_code(before.profile) || has_machine_code(after.profile))) {
    fail("{} and {} count the compiler's IR and machine instructions, which cannot be compared; record both in one way",
         before.file, after.file);
  }
  if (request.each_region && !request.focus.empty())
    fail("--each-region cannot take --focus; use --each with --region");
  if (request.each_region && before.profile.regions.empty()) require_regions(after.profile);
}

// What a comparison reads. The lines of the result point into it.
struct Inputs {
  Inputs(NamedProfile before, NamedProfile after, const symbols::SearchOptions& search)
      : named{std::move(before), std::move(after)},
        sources{SideSource(named[kOld].profile, named[kNew].profile, search),
                SideSource(named[kNew].profile, named[kOld].profile, search)} {}

  BothSides<NamedProfile> named;
  BothSides<SideSource> sources;
  std::optional<LineComparison> lines;
};

class Comparer {
 public:
  Comparer(Inputs& inputs, Comparison& result)
      : inputs_(inputs),
        sources_(inputs.sources),
        result_(result),
        request_(result.request),
        has_instruction_counts_(!has_gap(sources_[kOld].profile, GapKind::functions_only) &&
                                !has_gap(sources_[kNew].profile, GapKind::functions_only)) {}

  void compare() {
    result_.has_taken_branches = has_instruction_counts_ && request_.focus.empty();
    FunctionRows rows = pair_functions();
    if (has_instruction_counts_) {
      if (add_inlined_functions(rows)) rows = pair_functions();
      explain_names(rows);
    }
    measure_gate();
    if (!request_.focus.empty()) rows = pair_functions();
    for (const auto& [name, remark] : remarks_) rows.remark_on(name, remark);
    for (const auto& [names, is_renamed] : joined_) rows.join(names[kOld], names[kNew], is_renamed);
    for (const size_t side : {kOld, kNew}) {
      side_of(side).total = rows.total(side);
      side_of(side).gated.value = rows.total(side)[result_.chosen];
    }
    result_.functions = rows.biggest_changes(result_.chosen);
    add_notes(rows);
    if (request_.lines != Lines::none) compare_lines();
  }

 private:
  const Profile& shown(size_t side) const { return regrouped_[side] ? *regrouped_[side] : sources_[side].profile; }
  Side& side_of(size_t side) { return side == kOld ? result_.before : result_.after; }

  FunctionRows pair_functions() const {
    return {{&shown(kOld), &shown(kNew)}, result_.measures, result_.has_taken_branches};
  }

  // Under --focus, moving inlined code could turn exact figures into estimates.
  void find_changed_inlining(const FunctionRows& rows) {
    BothSides<std::set<Frame>> changed;
    bool have_calls_changed = false;
    for (const FunctionRows::Row& row : rows.rows()) {
      for (const size_t side : {kOld, kNew}) {
        for (const Frame frame : row.frames[side]) {
          if (row.change.before == row.change.after || sources_[side].is_shared(frame.module)) continue;
          changed[side].insert(frame);
          have_calls_changed |= row.change.before[kCallsAt] != row.change.after[kCallsAt];
        }
      }
    }
    if (have_calls_changed && request_.focus.empty()) inlining_changes_ = find_inlining_changes(sources_, changed);
  }

  // Returns whether there are any.
  bool add_inlined_functions(const FunctionRows& rows) {
    find_changed_inlining(rows);
    if (!request_.inlines && request_.focus.empty() && inlining_changes_.empty()) return false;
    const source::InlineChoice choice{request_.inlines, {request_.focus}, [&](const source::SourceFunction& function) {
                                        return inlining_changes_.contains(function.name);
                                      }};
    const source::LaterChoice later{.focus = request_.focus,
                                    .needs_stacks = !request_.focus.empty() || uses_inlined_benchmarks()};
    for_both_sides([&](size_t side) {
      source::InlinePaths& paths = paths_[side].emplace(sources_[side].positions, choice);
      if (!paths.empty()) regrouped_[side] = source::with_inlined_frames(sources_[side].positions, paths, later);
    });
    return regrouped_[kOld] || regrouped_[kNew];
  }

  bool uses_inlined_benchmarks() const { return request_.inlines && !request_.each.empty(); }

  // Finds the rows that are one function under two names, and those whose inlining changed.
  void explain_names(const FunctionRows& rows) {
    BothSides<std::vector<LoneFunction>> lone;
    for (const FunctionRows::Row& row : rows.rows()) {
      for (const size_t side : {kOld, kNew}) {
        std::vector<Frame> frames = row.frames[side];
        std::erase_if(frames, [&](Frame frame) { return sources_[side].is_shared(frame.module); });
        for (const Frame frame : frames) {
          const u32 inlined = paths_[side] ? paths_[side]->source_of(frame) : source::kNone;
          if (inlined == source::kNone) continue;
          const auto change = inlining_changes_.find(sources_[side].positions.function(inlined).name);
          if (change != inlining_changes_.end()) remarks_[row.change.name] = change->second;
        }
        if (row.has_symbol && !frames.empty() && row.frames[1 - side].empty() && !row.change.name.ends_with("@plt"))
          lone[side].push_back({row.change.name, std::move(frames)});
      }
    }
    const auto paths = [&](size_t side) { return paths_[side] ? &*paths_[side] : nullptr; };
    for (const Rename& rename : find_renames(sources_, {paths(kOld), paths(kNew)}, lone))
      joined_.push_back(
          {{lone[kOld][rename.index[kOld]].name, lone[kNew][rename.index[kNew]].name}, !rename.has_one_name});
  }

  void measure_gate() {
    for (const std::string& glob : request_.each) {
      const auto lacks = [&](size_t side) {
        return FunctionFilter(gated(side).modules, {glob}).unmatched() != nullptr;
      };
      if (lacks(kOld) && lacks(kNew))
        fail("no function of either profile matches '{}'; if it is inlined, add --inlines", glob);
    }
    BothSides<BenchmarkCosts> benchmarks;
    for_both_sides([&](size_t side) { benchmarks[side] = measure_side(side); });
    result_.benchmarks = pair_benchmarks(benchmarks[kOld], benchmarks[kNew]);
    if (request_.wants_benchmarks() && result_.benchmarks.empty())
      fail("neither profile has a benchmark to compare; it may have been inlined");
  }

  const Profile& gated(size_t side) const {
    return !request_.focus.empty() || uses_inlined_benchmarks() ? shown(side) : sources_[side].profile;
  }

  // Cuts the profile down to --focus, and returns the most of the metric that may be missing from the result.
  u64 focus(size_t side) {
    const NamedProfile& input = inputs_.named[side];
    require_stacks_in(input, "--focus");
    Profile& profile = regrouped_[side] ? *regrouped_[side] : regrouped_[side].emplace(input.profile);
    const bool is_ambiguous = has_gap(profile, GapKind::stacks_lost) && !has_gap(input.profile, GapKind::stacks_lost);
    // A gate that lost its function to a new name must not pass in silence.
    const FunctionFilter filter(profile.modules, request_.focus);
    const std::string* lost = filter.unmatched();
    const FocusResult result = lost == nullptr ? focus_on(profile, filter, request_.metric) : FocusResult();
    if (!result.has_match) {
      fail("no function on any stack of {} matches '{}'; it may have been renamed or inlined", input.file,
           lost != nullptr ? *lost : request_.focus.front());
    }
    is_focus_ambiguous_[side] = is_ambiguous;
    return result.missing;
  }

  // The value of the side's total is filled in later, with the functions' sum.
  BenchmarkCosts measure_side(size_t index) {
    const NamedProfile& input = inputs_.named[index];
    const Doubts doubts(input, result_.measures[result_.chosen]);
    Side& side = side_of(index);
    side = {.file = input.file, .exact = is_exact(input.profile)};
    BenchmarkCosts benchmarks;
    if (request_.each_region) benchmarks = region_benchmarks(input.profile, request_.metric, doubts);
    const u64 missing = request_.focus.empty() ? 0 : focus(index);
    const Profile& profile = gated(index);
    if (!request_.each.empty()) {
      require_stacks_in(input, "--each");
      benchmarks.merge(function_benchmarks(profile, request_.each, request_.metric, doubts, missing));
    }
    side.gated = request_.focus.empty() ? doubts.of(0, true)
                                        : doubts.of_stacks(0, doubts.meets_uncounted_code(profile), missing);
    side.exact &= request_.focus.empty() || !has_gap(profile, GapKind::stacks_lost);
    if (is_focus_ambiguous_[index]) {
      doubts.add_inlining(side.gated);
      for (auto& [name, benchmark] : benchmarks) doubts.add_inlining(benchmark.cost);
    }
    return benchmarks;
  }

  void add_notes(const FunctionRows& rows) {
    std::vector<std::string>& notes = result_.notes;
    result_.build_notes = build_notes(sources_);
    bool has_estimates = false;
    for (const size_t side : {kOld, kNew}) {
      for (const std::string& note : report::gap_notes(shown(side))) notes.push_back(side_of(side).file + ": " + note);
      const Estimates estimates(shown(side));
      for (const FunctionRows::Row& row : rows.rows()) {
        for (const Frame frame : row.frames[side])
          has_estimates |= estimates.has(frame, Estimate::self, request_.metric);
      }
      for (const std::string& advice :
           request_.inlines ? sources_[side].binaries.advice() : std::vector<std::string>()) {
        if (std::ranges::count(notes, advice) == 0) notes.push_back(advice);
      }
    }
    notes.insert(notes.end(), result_.mismatches.begin(), result_.mismatches.end());
    if (has_estimates)
      notes.emplace_back("the split between some functions and the code inlined in them is an estimate");
    if (rows.unnamed_code_changed())
      notes.emplace_back("functions with no symbol cannot be paired between builds, so each module's are summed");
    notes.insert(notes.begin(), result_.build_notes.begin(), result_.build_notes.end());
  }

  void compare_lines() {
    const Metric& metric = result_.measures[result_.chosen];
    const std::string obstacle =
        request_.focus.empty() ? obstacle_to_lines(sources_, metric) : "--focus leaves counts for whole functions only";
    if (!obstacle.empty() && request_.lines == Lines::required) fail("cannot compare lines: {}", obstacle);
    if (!obstacle.empty()) return;
    std::map<std::string, std::string> new_names;
    for (const auto& [names, is_renamed] : joined_) new_names[bare_name(names[kOld])] = bare_name(names[kNew]);
    const bool keeps_library_lines = request_.inlines && request_.lines == Lines::required;
    const LineComparison& lines =
        inputs_.lines.emplace(sources_, metric.name, keeps_library_lines, std::move(new_names));
    result_.notes.insert(result_.notes.end(), lines.notes().begin(), lines.notes().end());
  }

  Inputs& inputs_;
  BothSides<SideSource>& sources_;
  Comparison& result_;
  const Request& request_;
  bool has_instruction_counts_;
  BothSides<std::optional<source::InlinePaths>> paths_;
  BothSides<std::optional<Profile>> regrouped_;  // with inlined functions, or cut down to --focus
  BothSides<bool> is_focus_ambiguous_{};
  std::map<std::string, std::string_view> inlining_changes_;     // by the name in the debug info
  std::map<std::string, std::string_view> remarks_;              // by the name of a row
  std::vector<std::pair<BothSides<std::string>, bool>> joined_;  // the names of rows, and whether that is a rename
};

}  // namespace

Comparison compare(NamedProfile before, NamedProfile after, const Request& request) {
  check_request(before, after, request);
  share_code_hashes(before.profile, after.profile);
  share_code_hashes(after.profile, before.profile);
  share_names(before.profile, after.profile);
  share_names(after.profile, before.profile);
  Comparison result{.request = request};
  choose_measures(before, after, result);
  result.mismatches = mismatches(before, after, !request.focus.empty() || !request.each.empty());
  const auto inputs = std::make_shared<Inputs>(std::move(before), std::move(after), request.search);
  Comparer(*inputs, result).compare();
  if (inputs->lines) result.lines = {inputs, &*inputs->lines};
  return result;
}

}  // namespace tally::diff

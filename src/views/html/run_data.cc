#include "views/html/run_data.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/support/greatest_first.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/values.h"
#include "profile/model/enum_names.h"
#include "profile/model/query.h"
#include "profile/names/function_filter.h"
#include "profile/names/names.h"
#include "views/annotate/images.h"
#include "views/annotate/ir_listing.h"
#include "views/html/call_data.h"
#include "views/html/code_data.h"
#include "views/html/limits.h"
#include "views/report/notes.h"

namespace tally::html {
namespace {

class CodeCollector {
 public:
  CodeCollector(const Profile& profile, const FunctionList& functions, const Options& options)
      : profile_(profile),
        functions_(functions),
        options_(options),
        asked_for_(profile.modules, options.functions),
        total_(instruction_total(profile)),
        binaries_(profile, options.search),
        lister_(profile, binaries_, options.syntax, options.metric),
        sources_(options.no_source ? symbols::SourceFiles::Need::nothing : symbols::SourceFiles::Need::text) {
    annotate::adopt_images(profile, binaries_);
  }

  // The functions that were asked for, then the hottest.
  void collect(RunData& data, std::vector<std::string>& left_out) {
    if (has_gap(profile_, GapKind::functions_only)) {
      left_out.emplace_back("The page has no code, because a thread's counts are kept only for whole functions.");
      return;
    }
    size_t bytes = 0;
    u64 weight = 0;
    size_t ran = 0;
    for (size_t index = 0; index < functions_.rows().size(); index++) {
      const FunctionTotal& row = functions_.rows()[index];
      if (row.self == 0 && !asked_for_.matches(profile_, row.frame)) continue;
      ran++;
      const bool has_room = options_.top ? *options_.top == 0 || index < *options_.top : bytes < kDefaultCodeBytes;
      std::optional<Json> code =
          has_room || asked_for_.matches(profile_, row.frame) ? code_of(row.frame) : std::nullopt;
      if (!code) continue;
      add_to(weight, row.self);
      bytes += data.code.emplace_back(index, script_text(std::move(*code))).second.size();
    }
    if (data.code.size() < ran) {
      left_out.push_back(
          fmt::format("The page has the code of {} of {} functions, with {} of the {}. Add others with "
                      "--function GLOB or --top N.",
                      with_separators(data.code.size()), with_separators(ran),
                      share_text(weight, total_of(profile_, options_.metric)), options_.metric));
    }
    if (options_.no_source) left_out.emplace_back("The text of source lines is left out, as --no-source asked.");
    data.source_files = sources_.count();
    data.advice = binaries_.advice();
    std::ranges::move(sources_.advice(), std::back_inserter(data.advice));
  }

 private:
  std::optional<Json> code_of(Frame frame) {
    const Module& module = profile_.modules[frame.module];
    const Function& function = *function_starting_at(module, frame.address);
    if (module.architecture == Architecture::llvm_ir) {
      const std::string text =
          annotate::list_ir_function(module, function, binaries_.debug_info(frame.module), sources_);
      return Json::object({{"text", symbols::split_lines(text)}});
    }
    if (binaries_.find(frame.module) == nullptr) return std::nullopt;
    const annotate::Listing listing = lister_.list(frame.module, function);
    if (listing.rows.size() > kMaxRowsOfOneFunction) return std::nullopt;
    return code_data(listing, profile_, total_, functions_, sources_);
  }

  const Profile& profile_;
  const FunctionList& functions_;
  const Options& options_;
  FunctionFilter asked_for_;
  u64 total_;
  symbols::Binaries binaries_;
  annotate::Lister lister_;
  symbols::SourceFiles sources_;
};

Json module_data(const Profile& profile, std::string_view metric) {
  const std::vector<bool> is_exact = exact_modules(profile);
  return array_of(profile.modules, [&](const Module& module) {
    return Json::array({module.path, total_of(module, metric),
                        static_cast<bool>(is_exact[&module - profile.modules.data()]), module.is_program});
  });
}

Json thread_data(const Profile& profile, std::string_view metric, std::vector<std::string>& left_out) {
  std::vector<std::pair<u64, const Thread*>> threads;
  threads.reserve(profile.threads.size());
  for (const Thread& thread : profile.threads) threads.emplace_back(total_of(thread, metric), &thread);
  sort_greatest_first(threads, [](const auto& entry) { return entry.first; });
  if (threads.size() > kMaxThreads) {
    left_out.push_back(
        fmt::format("The summary lists the {} busiest of {} threads.", kMaxThreads, with_separators(threads.size())));
    threads.resize(kMaxThreads);
  }
  return array_of(threads, [](const auto& entry) {
    const auto& [weight, thread] = entry;
    return Json::array({thread->name, word_for(thread->kind), thread->id, weight});
  });
}

Json function_data(const Profile& profile, const FunctionList& functions) {
  return array_of(functions.rows(), [&](const FunctionTotal& row) {
    return Json::array({shortened(frame_name(profile, row.frame)), row.frame.module,
                        fmt::format("{:#x}", row.frame.address), row.calls, row.self, row.inclusive,
                        row.is_inclusive_exact ? 1 : 0});
  });
}

}  // namespace

RunData run_data(const diff::NamedProfile& run, const FunctionList& functions, const Profile* other,
                 const Options& options) {
  const Profile& profile = run.profile;
  RunData data;
  std::vector<std::string> left_out;
  if (functions.left_out() > 0) {
    left_out.push_back(fmt::format("The {} lightest functions are not listed; `tally report` has them.",
                                   with_separators(functions.left_out())));
  }
  CodeCollector(profile, functions, options).collect(data, left_out);
  u64 calls = 0;
  for (const Module& module : profile.modules) {
    for (const Function& function : module.functions) add_to(calls, function.calls);
  }
  Json threads = thread_data(profile, options.metric, left_out);
  std::vector<std::string> flame_left_out;
  Json flame = flame_data(profile, functions, options.metric, other, flame_left_out);
  Json arcs = arc_data(profile, functions, options.metric, left_out);
  data.overview = Json::object({
      {"file", run.file},
      {"commands", array_of(profile.commands, [](const auto& words) { return Json(shortened(command_text(words))); })},
      {"labels", array_of(profile.labels, [](const Label& label) { return Json::array({label.key, label.value}); })},
      {"recordings", profile.runs},
      {"part", options.part},
      {"metric", options.metric},
      {"metricKind", report::describe_kind(require_metric(profile, options.metric))},
      {"total", total_of(profile, options.metric)},
      {"calls", calls},
      {"functionCount", functions.rows().size() + functions.left_out()},
      {"hasStacks", has_stacks(profile)},
      {"isExact", is_exact(profile)},
      {"gaps", report::gap_notes(profile)},
      {"advice", data.advice},
      {"leftOut", left_out},
      {"modules", module_data(profile, options.metric)},
      {"threads", std::move(threads)},
      {"functions", function_data(profile, functions)},
      {"flame", std::move(flame)},
      {"flameLeftOut", flame_left_out},
      {"arcs", std::move(arcs)},
  });
  return data;
}

}  // namespace tally::html

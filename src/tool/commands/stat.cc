#include <algorithm>
#include <memory>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "profile/analysis/values.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"
#include "tool/commands/commands.h"
#include "tool/commands/rewrite_options.h"
#include "views/report/notes.h"
#include "views/report/table.h"

namespace tally {
namespace {

constexpr size_t kListedModules = 8;

void print_line(u64 count, const std::string& what) {
  write_to_stderr(fmt::format("{:>20}  {}\n", with_separators(count), printable(what)));
}

void print_transfers(const Profile& profile) {
  u64 calls = 0;
  u64 jumps = 0;
  u64 indirect = 0;
  u64 functions = 0;
  for (const Module& module : profile.modules) {
    functions += std::ranges::count_if(module.functions, [](const Function& function) { return function.calls != 0; });
    for (const Edge& edge : module.edges) {
      calls += edge.kind == EdgeKind::call ? edge.count : 0;
      jumps += edge.kind == EdgeKind::jump ? edge.count : 0;
      indirect += edge.indirect ? edge.count : 0;
    }
  }
  print_line(jumps, "taken branches");
  print_line(calls, "calls");
  print_line(indirect, "of those branches and calls were indirect");
  print_line(functions, "functions ran");
}

// Times and memory are those of the command under tally.
std::vector<std::pair<std::string, u64>> figures_of(const record::Recording& recording) {
  const auto nanoseconds = [](const timeval& time) {
    return time.tv_sec * u64{1'000'000'000} + time.tv_usec * u64{1000};
  };
  return {{"wall_ns", recording.wall_time.count()},
          {"user_ns", nanoseconds(recording.usage.ru_utime)},
          {"system_ns", nanoseconds(recording.usage.ru_stime)},
          {"max_resident_bytes", recording.usage.ru_maxrss * u64{1024}}};
}

void print_json(const record::Recording& recording) {
  std::vector<table::Member> object;
  for (const Metric& metric : metrics_of(recording.profile)) {
    object.push_back({metric.name, table::Cell(total_of(recording.profile, metric.name))});
  }
  for (const auto& [name, value] : figures_of(recording)) object.push_back({name, table::Cell(value)});
  object.push_back({"exact", table::Cell(is_exact(recording.profile))});
  OutputFile out("/dev/stderr");
  table::write_json(object, out);
  out.commit();
}

void print_metrics(const record::Recording& recording) {
  const auto print_seconds = [](u64 nanoseconds, const std::string& what) {
    write_to_stderr(fmt::format("{:>20.3f}  {}\n", static_cast<double>(nanoseconds) / 1e9, what));
  };
  for (const Metric& metric : metrics_of(recording.profile)) {
    if (metric.name == kInstructions || metric.name == kCalls) continue;
    const std::string kind =
        metric.kind != MetricKind::exact ? fmt::format(" ({})", report::describe_kind(metric)) : "";
    print_line(total_of(recording.profile, metric.name), metric.name + kind);
  }
  const auto figures = figures_of(recording);
  write_to_stderr("\n");
  print_seconds(figures[0].second, "seconds passed, under tally");
  print_seconds(figures[1].second, "seconds of CPU time in the program");
  print_seconds(figures[2].second, "seconds of CPU time in the kernel");
  write_to_stderr(fmt::format("{:>20}  of memory at most, in the largest process\n", human_size(figures[3].second)));
}

void print_totals(const record::Recording& recording) {
  const Profile& profile = recording.profile;
  const u64 total = instruction_total(profile);
  std::vector<std::pair<u64, const Module*>> modules;
  for (const Module& module : profile.modules) {
    if (const u64 instructions = instruction_total(module)) modules.emplace_back(instructions, &module);
  }
  std::ranges::stable_sort(modules, std::greater(), &std::pair<u64, const Module*>::first);
  write_to_stderr("\n");
  print_line(total, "instructions");
  for (const auto& [instructions, module] : std::span(modules).first(std::min(modules.size(), kListedModules))) {
    print_line(instructions,
               fmt::format("  {:5.1f}% in {}", 100.0 * static_cast<double>(instructions) / static_cast<double>(total),
                           base_name(module->path)));
  }
  print_transfers(profile);
  print_metrics(recording);
  write_to_stderr("\n");
  for (const std::string& note : report::gap_notes(profile)) tell_user(note);
}

struct State {
  NativeOptions native;
  std::string format = "text";
};

int run(const State& state) {
  const record::Recording recording = record::record(state.native.options());
  if (!recording.failure.empty()) fail("{}", recording.failure);
  if (!recording.profile.modules.empty()) state.format == "json" ? print_json(recording) : print_totals(recording);
  return pass_on_wait_status(recording.wait_status);
}

}  // namespace

cli::Command stat_command() {
  const auto state = std::make_shared<State>();
  std::vector<cli::Option> options{
      {"--format", &state->format, "`text` (the default), or `json` for one object", "F", {"text", "json"}}};
  state->native.add_to(options, false);
  return {
      .name = "stat",
      .summary = "Run a command and print its exact totals",
      .description = "The totals go to stderr, and no profile is written.",
      .options = std::move(options),
      .examples = {{"tally stat -- gzip -9 -k big.log", "Instructions, branches and calls"},
                   {"tally stat --repeatable -- ./benchmark", "The same numbers on every run"}},
      .program = &state->native.settings().command,
      .failure_status = 125,
      .run = [state] { return run(*state); },
  };
}

}  // namespace tally

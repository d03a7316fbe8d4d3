#include <algorithm>
#include <memory>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "profile/model/query.h"
#include "tool/commands/commands.h"
#include "tool/commands/rewrite_options.h"
#include "views/report/notes.h"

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

void print_totals(const Profile& profile) {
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
  write_to_stderr("\n");
  for (const std::string& note : report::gap_notes(profile)) tell_user(note);
}

}  // namespace

cli::Command stat_command() {
  struct State {
    record::Options recording;
    StyleOptions style;
  };
  const auto state = std::make_shared<State>();
  std::vector<cli::Option> options;
  add_native_options(state->recording, options);
  state->style.add_to(options);
  return {
      .name = "stat",
      .summary = "Run a command and print its exact totals",
      .description = "The totals go to stderr, and no profile is written.",
      .options = std::move(options),
      .examples = {{"tally stat -- gzip -9 -k big.log", "Instructions, branches and calls"},
                   {"tally stat --repeatable -- ./benchmark", "The same numbers on every run"}},
      .program = &state->recording.settings.command,
      .failure_status = 125,
      .run =
          [state] {
            state->recording.style = state->style.style();
            return pass_on_wait_status(record::record(state->recording, print_totals).wait_status);
          },
  };
}

}  // namespace tally

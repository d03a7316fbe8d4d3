// LLVM's sample profile, in its text form:
//
//   outer:TOTAL:ENTRIES
//    4.1: 700 callee:600
//    6: inlined:TOTAL
//     1: 300
#include <algorithm>

#include "base/support/error.h"
#include "base/support/text.h"
#include "views/pgo/exports.h"
#include "views/pgo/sample_tree.h"

namespace tally::pgo {
namespace {

std::string label(Position position, size_t depth) {
  const std::string line = std::string(depth, ' ') + std::to_string(position.line_offset);
  return position.discriminator == 0 ? line : fmt::format("{}.{}", line, position.discriminator);
}

void write_instance(const Instance& instance, size_t depth, OutputFile& output) {
  for (const auto& [position, counts] : instance.body) {
    output.write(fmt::format("{}: {}", label(position, depth), counts.count));
    for (const auto& [callee, count] : counts.callees) output.write(fmt::format(" {}:{}", callee, count));
    output.write("\n");
  }
  for (const auto& [call, callee] : instance.inlined) {
    output.write(fmt::format("{}: {}:{}\n", label(call.first, depth), call.second, callee.instructions));
    write_instance(callee, depth + 1, output);
  }
}

}  // namespace

void export_llvm(const Profile& profile, const ExportOptions& options, OutputFile& output) {
  const ExportedModules modules(profile, options);
  const SampleTree tree = build_sample_tree(modules, Compiler::clang);
  for (const auto& [name, function] : tree.functions) {
    output.write(fmt::format("{}:{}:{}\n", name, function.instructions, function.entries));
    write_instance(function, 1, output);
  }
  modules.tell_share(tree.attributed, "source lines");
  tell_user(
      fmt::format("next: clang -O2 -g -fdebug-info-for-profiling -fprofile-sample-use={} -fprofile-sample-accurate "
                  "-fsample-profile-use-profi ...",
                  output_word(output)));
}

}  // namespace tally::pgo

// LLVM's sample profile, in its text form:
//
//   outer:TOTAL:ENTRIES
//    4.1: 700 callee:600
//    6: inlined:TOTAL
//     1: 300
//     !CFGChecksum: 4294967295      only with pseudo probes
//    !CFGChecksum: 281479271677951
#include "base/support/error.h"
#include "views/pgo/exports.h"
#include "views/pgo/sample_profiles.h"

namespace tally::pgo {
namespace {

std::string label(Position position, size_t depth) {
  const std::string line = std::string(depth, ' ') + std::to_string(position.offset);
  return position.discriminator == 0 ? line : fmt::format("{}.{}", line, position.discriminator);
}

void write_instance(const Instance& instance, size_t depth, std::string& text) {
  for (const auto& [position, counts] : instance.body) {
    text += fmt::format("{}: {}", label(position, depth), counts.count);
    for (const auto& [callee, count] : counts.callees) text += fmt::format(" {}:{}", callee, count);
    text += '\n';
  }
  for (const auto& [call, callee] : instance.inlined) {
    text += fmt::format("{}: {}:{}\n", label(call.first, depth), call.second, callee.total);
    write_instance(callee, depth + 1, text);
  }
  if (instance.checksum != 0) text += fmt::format("{:{}}!CFGChecksum: {}\n", "", depth, instance.checksum);
}

}  // namespace

std::string llvm_profile(const SampleTree& tree) {
  std::string text;
  for (const auto& [name, function] : tree.functions) {
    text += fmt::format("{}:{}:{}\n", name, function.total, function.entries);
    write_instance(function, 1, text);
  }
  return text;
}

void export_llvm(const Profile& profile, const ExportOptions& options, OutputFile& output) {
  const ExportedModules modules(profile, options);
  SampleTree tree = samples_by_probe(modules);
  const bool has_probes = tree.attributed > 0;
  if (!has_probes) tree = samples_by_line(modules, Compiler::clang);
  output.write(llvm_profile(tree));
  modules.tell_share(tree.attributed, has_probes ? "functions with pseudo probes" : "source lines");
  // Only clang 15 and later know -fsample-profile-use-profi, which stands for this LLVM option. Probes imply it.
  tell_user(fmt::format(
      "next: clang -O2 -g {} -fprofile-sample-use={} -fprofile-sample-accurate ...",
      has_probes ? "-fpseudo-probe-for-profiling" : "-fdebug-info-for-profiling -mllvm -sample-profile-use-profi",
      output_word(output)));
}

}  // namespace tally::pgo

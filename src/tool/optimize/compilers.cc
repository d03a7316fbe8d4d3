// Exact counts of machine code are not yet exact counts of the source. Where the optimiser has merged two calls, or has
// turned a branch into a conditional move, the machine code no longer tells which way the source went. One merged
// indirect call in SQLite loses its targets in that way, and with them 6% of the whole gain. So the training build
// turns off those few transformations; the optimised build has them all.
//
// Most of these flags are options of LLVM that come and go between releases, so the compiler is asked about each.
#include "tool/optimize/compilers.h"

#include <cstdlib>

#include "base/support/error.h"
#include "base/support/process.h"

namespace tally::optimize {
namespace {

using Flags = std::vector<std::string_view>;

const Flags kKeepBlocksApart{
    // Equal code of different blocks stays separate.
    "-mllvm -enable-tail-merge=0",
    "-mllvm -simplifycfg-sink-common=0",
    "-mllvm -simplifycfg-hoist-common=0",
    // Branches stay branches.
    "-mllvm -phi-node-folding-threshold=0",
    "-mllvm -two-entry-phi-node-folding-threshold=0",
    "-mllvm -speculate-one-expensive-inst=0",
    "-mllvm -simplifycfg-branch-fold-threshold=0",
    "-mllvm -bonus-inst-threshold=0",
    "-mllvm -switch-to-lookup=0",
    // One iteration of a loop stays one iteration.
    "-fno-vectorize",
};

// Builds give the same flags to the assembler and the linker, and often add -Werror.
const Flags kNoWarnings{"-Wno-unused-command-line-argument", "-Wno-backend-plugin"};

// Other input runs other code. So only code that never ran is optimised for size, and even there small functions are
// inlined, as they are with clang's own instrumentation. LLVM's default limit for cold calls is 45, and 225 for others.
const Flags kTrustCounts{"-fprofile-sample-accurate", "-mllvm -pgso=0", "-mllvm -inline-cold-callsite-threshold=150",
                         "-mllvm -inlinecold-threshold=150"};

ProgramResult compile_nothing(const std::string& command, std::string_view flags) {
  return run_program({"/bin/sh", "-c", fmt::format("{} {} -x c /dev/null", command, flags)});
}

// The flags that the compiler accepts, each with a space before it.
std::string accepted(const std::string& command, const Flags& flags) {
  const auto accepts = [&](std::string_view text) {
    return compile_nothing(command, fmt::format("{} -S -o -", text)).succeeded();
  };
  std::string all;
  for (const std::string_view flag : flags) all += fmt::format(" {}", flag);
  if (accepts(all)) return all;
  all.clear();
  for (const std::string_view flag : flags) all += accepts(flag) ? fmt::format(" {}", flag) : "";
  return all;
}

// Probes give static functions new names, so a build fails with them if its assembly code names such a function.
std::vector<Recipe> clang_recipes(const std::string& command) {
  const std::string no_warnings = accepted(command, kNoWarnings);
  const std::string training = accepted(command, kKeepBlocksApart) + no_warnings;
  const std::string optimising = accepted(command, kTrustCounts) + no_warnings;
  std::vector<Recipe> recipes;
  const auto add = [&](std::string_view positions, std::string_view only_to_optimise) {
    if (accepted(command, {positions}).empty()) return;
    recipes.push_back({fmt::format("-g {}{}", positions, training), "-fprofile-sample-use=",
                       fmt::format("{}{}{}", positions, optimising, accepted(command, {only_to_optimise}))});
  };
  add("-fpseudo-probe-for-profiling", "-mllvm -sample-profile-remove-probe");
  add("-fdebug-info-for-profiling", "-mllvm -sample-profile-use-profi");
  return recipes;
}

// With a profile, the vectoriser of GCC 12 can crash.
std::vector<Recipe> gcc_recipes() {
  return {{"-g", "-fauto-profile=", ""}, {"-g", "-fauto-profile=", "-fno-tree-loop-vectorize -fno-tree-slp-vectorize"}};
}

int macro_value(const std::string& definitions, std::string_view name) {
  const std::string start = fmt::format("#define {} ", name);
  const size_t at = definitions.find(start);
  return at == std::string::npos ? 0 : static_cast<int>(std::strtol(&definitions[at + start.size()], nullptr, 10));
}

}  // namespace

std::optional<InstalledCompiler> find_compiler(const char* variable, const char* fallback) {
  const char* setting = std::getenv(variable);
  const std::string command = setting != nullptr && *setting != 0 ? setting : fallback;
  const std::string macros = compile_nothing(command, "-dM -E").output;
  if (const int version = macro_value(macros, "__clang_major__")) {
    std::vector<Recipe> recipes = clang_recipes(command);
    if (recipes.empty()) return std::nullopt;
    return InstalledCompiler{command, pgo::Compiler::clang, version, std::move(recipes)};
  }
  if (const int version = macro_value(macros, "__GNUC__")) {
    return InstalledCompiler{command, pgo::Compiler::gcc, version, gcc_recipes()};
  }
  return std::nullopt;
}

}  // namespace tally::optimize

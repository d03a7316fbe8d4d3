#include "views/pgo/optimize.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/process.h"
#include "base/support/temporary.h"
#include "profile/names/demangle.h"
#include "views/pgo/bolt.h"
#include "views/pgo/bolt_export.h"
#include "views/pgo/bolt_log.h"

namespace tally::pgo {
namespace {

std::string_view option_name(std::string_view option) {
  option.remove_prefix(std::min(option.find_first_not_of('-'), option.size()));
  return option.substr(0, option.find('='));
}

std::vector<std::string> chosen_options(const elf::File& file, const BoltSettings& bolt) {
  std::vector<std::string> options = bolt_options(file);
  // A heading for each function that BOLT has a graph of, without its code.
  options.insert(options.end(), {"-print-cfg", "-print-dyno-stats-only"});
  for (const std::string& option : bolt.options) {
    std::erase_if(options, [&](const std::string& own) { return option_name(own) == option_name(option); });
  }
  options.insert(options.end(), bolt.options.begin(), bolt.options.end());
  return options;
}

[[noreturn]] void fail_with_refusal(const ProgramResult& result, const BoltSettings& bolt, const std::string& path) {
  const std::string cause = WIFSIGNALED(result.wait_status) && !has_bolt_error(result.output)
                                ? fmt::format("it crashed ({})", strsignal(WTERMSIG(result.wait_status)))
                                : bolt_error(result.output);
  const char* way_out =
      bolt.options.empty() ? "try a newer BOLT with --bolt, or leave a function out with --bolt-option=-skip-funcs=NAME"
                           : "check each --bolt-option";
  fail("{} refused {}: {}; {}", base_name(bolt.program), path, cause, way_out);
}

const char* why_skipped(const BoltFunction* function) {
  if (function == nullptr) return "BOLT did not read it";
  if (!function->is_simple) return "BOLT cannot follow its control flow, as with a computed goto";
  return "its counts do not fit BOLT's graph";
}

void tell_outcome(const Subject& subject, const std::map<u64, BoltFunction>& seen, const std::string& output_path) {
  struct Skipped {
    u64 instructions;
    std::string name;
    const BoltFunction* function;
  };
  std::vector<Skipped> skipped;
  u64 optimised = 0;
  for (const auto& [function, instructions] : subject.instructions_by_function()) {
    const BoltFunction* known = bolt_function_at(seen, function->address);
    const std::string symbol(subject.symbol_of(*function));
    if (known != nullptr && known->is_simple && known->has_profile) {
      optimised += instructions;
    } else if (instructions > subject.instructions / 100 && !is_stub(symbol)) {
      skipped.push_back(
          {instructions, symbol.empty() ? fmt::format("{:#x}", function->address) : demangle(symbol), known});
    }
  }
  std::ranges::sort(skipped, std::greater(), &Skipped::instructions);
  for (const Skipped& function : skipped) {
    warn("BOLT skipped {}, with {} of the instructions: {}", function.name,
         share_text(function.instructions, subject.instructions), why_skipped(function.function));
  }
  if (std::ranges::any_of(skipped,
                          [](const Skipped& row) { return row.function != nullptr && !row.function->is_simple; })) {
    tell_user("with -Wl,--emit-relocs, --bolt-option=-strict lets BOLT try such functions; test the result well");
  }
  tell_user(fmt::format("wrote {}; BOLT optimised the functions that ran {} of the instructions", output_path,
                        share_text(optimised, subject.instructions)));
}

}  // namespace

std::string find_bolt(const std::string& wanted) {
  if (!wanted.empty()) {
    if (const auto path = find_program(wanted)) return *path;
    fail("cannot find {}; give --bolt the path of llvm-bolt", wanted);
  }
  if (const auto path = newest_bolt()) return *path;
  fail("cannot find llvm-bolt; install it (on Debian: apt-get install bolt-22), or name it with --bolt");
}

void check_program_for_bolt(const std::string& path) {
  const MappedFile file(path);
  if (!elf::has_elf_magic(file.bytes())) {
    fail("{} is not an ELF program; if it starts the program to optimise, name that with --module", path);
  }
  const elf::File program(file.bytes(), path);
  check_code_for_bolt(program, path);
  check_symbols_for_bolt(program, path);
}

void optimize(const Profile& profile, const ExportOptions& options, const BoltSettings& bolt, OutputFile& output) {
  const Subjects subjects(profile, options);
  const Subject& subject = subjects.only();
  const elf::File& file = subject.binary->elf();
  check_symbols_for_bolt(file, subject.module->path);

  const TemporaryFolder folder;
  OutputFile fdata(folder.path() + "/profile.fdata");
  write_fdata(subjects, fdata);
  fdata.commit();

  const std::string copy = folder.path() + "/optimised";
  std::vector<std::string> command{bolt.program, real_path(file.name()), "-o", copy, "-data", fdata.path()};
  for (std::string& option : chosen_options(file, bolt)) command.push_back(std::move(option));
  const ProgramResult result = run_program(command);
  if (!result.succeeded() || !symbols::is_regular_file(copy)) fail_with_refusal(result, bolt, subject.module->path);
  output.write(MappedFile(copy).bytes());
  output.commit();
  tell_outcome(subject, bolt_functions(result.output), output.path());
}

}  // namespace tally::pgo

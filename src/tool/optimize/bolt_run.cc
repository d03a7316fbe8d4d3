#include "tool/optimize/bolt_run.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/process.h"
#include "base/support/temporary.h"
#include "profile/names/demangle.h"
#include "tool/optimize/bolt_debug_info.h"
#include "tool/optimize/bolt_repair.h"
#include "tool/optimize/dwarf_references.h"
#include "views/pgo/bolt.h"
#include "views/pgo/bolt_export.h"

namespace tally::optimize {
namespace {

constexpr std::string_view kUpdateDebugInfo = "update-debug-sections";

std::string_view option_name(std::string_view option) {
  option.remove_prefix(std::min(option.find_first_not_of('-'), option.size()));
  return option.substr(0, option.find('='));
}

std::vector<std::string> chosen_options(const elf::File& file, const BoltSettings& bolt) {
  std::vector<std::string> options = pgo::bolt_options(file);
  // These print a heading for each function that BOLT has a graph of, without its code.
  options.insert(options.end(), {"-print-cfg", "-print-dyno-stats-only"});
  // See bolt_repair.cc.
  if (file.find_segment(PT_GNU_STACK) != nullptr) options.emplace_back("-use-gnu-stack");
  for (const std::string& option : bolt.options) {
    std::erase_if(options, [&](const std::string& own) { return option_name(own) == option_name(option); });
  }
  options.insert(options.end(), bolt.options.begin(), bolt.options.end());
  return options;
}

void write_file(const std::string& path, Bytes bytes) {
  OutputFile file(path, 0700);
  file.write(bytes);
  file.commit();
}

// One file's way through BOLT, in a temporary folder.
class BoltJob {
 public:
  BoltJob(const pgo::ExportedModule& exported, const BoltSettings& bolt)
      : original_(*exported.binary), bolt_(bolt), options_(chosen_options(original_.elf(), bolt)) {
    OutputFile profile(path_of("profile"));
    pgo::write_fdata(exported, profile);
    profile.commit();
  }

  // Wrong debug info is worse than none, so if BOLT cannot keep it right, the copy is made again without it.
  std::vector<u8> make_copy() {
    std::optional<std::string> problem = debug_info_obstacle(original_.elf());
    if (!problem && original_.elf().find_section(".debug_info") != nullptr) {
      try {
        std::vector<u8> copy = copy_with_debug_info();
        write_file(path_of("repaired"), copy);
        const symbols::Binary repaired(path_of("repaired"), {});
        const bool is_dropped = repaired.elf().find_section(".debug_info") == nullptr;  // by a --bolt-option
        if (!is_dropped) problem = debug_info_difference(original_, repaired);
        if (!problem) return copy;
      } catch (const Error& error) {
        problem = error.what();
      }
    }
    std::erase_if(options_, [](const std::string& option) { return option_name(option) == kUpdateDebugInfo; });
    std::vector<u8> copy = copy_of(std::filesystem::absolute(original_.elf().name()));
    if (problem) warn("the copy of {} has no debug info: {}", original_.path(), *problem);
    return copy;
  }

  const std::string& log() const { return log_; }

 private:
  std::string path_of(std::string_view name) const { return fmt::format("{}/{}", folder_.path(), name); }

  std::vector<u8> copy_with_debug_info() {
    ElfEditor input(original_.elf());
    const HiddenConstants hidden = prepare_debug_info(original_.elf(), input);
    write_file(path_of("input"), input.bytes());
    return copy_of(path_of("input"), hidden);
  }

  std::vector<u8> copy_of(const std::string& input, const HiddenConstants& hidden = {}) {
    const std::string output = path_of("output");
    std::filesystem::remove(output);
    std::vector<std::string> command{bolt_.program, input, "-o", output, "-data", path_of("profile")};
    command.insert(command.end(), options_.begin(), options_.end());
    ProgramResult result = run_program(command);
    if (!result.succeeded() || !std::filesystem::exists(output)) fail_with_refusal(result);
    log_ = std::move(result.output);
    const MappedFile mapped(output);
    const elf::File copy(mapped.bytes(), "BOLT's output");
    ElfEditor editor(copy);
    repair_bolt_output(original_.elf(), copy, editor);
    if (copy.find_section(".debug_info") != nullptr) {
      restore_debug_info(hidden, editor);
      update_expression_references(original_.elf(), editor);
    }
    const Bytes bytes = editor.bytes();
    return {bytes.begin(), bytes.end()};
  }

  [[noreturn]] void fail_with_refusal(const ProgramResult& result) const {
    const std::string cause = WIFSIGNALED(result.wait_status) && !has_bolt_error(result.output)
                                  ? fmt::format("it crashed ({})", strsignal(WTERMSIG(result.wait_status)))
                                  : bolt_error(result.output);
    const char* way_out =
        bolt_.options.empty()
            ? "try a newer BOLT with --bolt, or leave a function out with --bolt-option=-skip-funcs=NAME"
            : "check each --bolt-option";
    fail("{} refused {}: {}; {}", base_name(bolt_.program), original_.path(), cause, way_out);
  }

  const symbols::Binary& original_;
  const BoltSettings& bolt_;
  std::vector<std::string> options_;
  TemporaryFolder folder_;
  std::string log_;
};

const char* why_skipped(const BoltFunction* function) {
  if (function == nullptr) return "BOLT did not read it";
  if (!function->is_simple) return "BOLT cannot follow its control flow, as with a computed goto";
  return "its counts do not fit BOLT's graph";
}

void check_file(const elf::File& file, const std::string& path) {
  pgo::check_code_for_bolt(file, path);
  pgo::check_symbols_for_bolt(file, path);
  check_copy_can_work(file, path);
}

}  // namespace

void check_program_for_bolt(const std::string& path) {
  const MappedFile file(path);
  if (!elf::has_elf_magic(file.bytes())) {
    fail("{} is not an ELF program; if it starts the program to optimise, name that with --module", path);
  }
  check_file(elf::File(file.bytes(), path), path);
}

BoltResult run_bolt(const pgo::ExportedModule& exported, const BoltSettings& bolt) {
  check_file(exported.binary->elf(), exported.module->path);
  BoltJob job(exported, bolt);
  std::vector<u8> copy = job.make_copy();
  return {std::move(copy), bolt_functions(job.log())};
}

u64 warn_of_skipped_functions(const pgo::ExportedModule& exported, const std::map<u64, BoltFunction>& seen) {
  struct Skipped {
    u64 instructions;
    std::string name;
    const BoltFunction* function;
  };
  std::vector<Skipped> skipped;
  u64 optimised = 0;
  for (const auto& [function, instructions] : exported.instructions_by_function()) {
    const BoltFunction* known = bolt_function_at(seen, function->address);
    const std::string symbol(exported.symbol_of(*function));
    if (known != nullptr && known->is_simple && known->has_profile) {
      optimised += instructions;
    } else if (instructions > exported.instructions / 100 && !pgo::is_stub(symbol)) {
      skipped.push_back(
          {instructions, symbol.empty() ? fmt::format("{:#x}", function->address) : demangle(symbol), known});
    }
  }
  std::ranges::sort(skipped, std::greater(), &Skipped::instructions);
  for (const Skipped& function : skipped) {
    warn("BOLT skipped {}, with {} of the instructions: {}", function.name,
         share_text(function.instructions, exported.instructions), why_skipped(function.function));
  }
  if (std::ranges::any_of(skipped,
                          [](const Skipped& row) { return row.function != nullptr && !row.function->is_simple; })) {
    tell_user("with -Wl,--emit-relocs, --bolt-option=-strict lets BOLT try such functions; test the result well");
  }
  return optimised;
}

}  // namespace tally::optimize

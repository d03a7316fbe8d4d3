// The project is built three times:
//
//   1. as it is, which gives the original to compare with;
//   2. with flags that keep the machine code close to the source, and then its training run is recorded;
//   3. with that profile, and then it is recorded again for BOLT.
//
// tally knows nothing of the build system. The project's files are those that ran and that the second build wrote.
#include "tool/optimize/build_loop.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <tuple>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "binary/store/cache_folder.h"
#include "binary/symbols/module_choice.h"
#include "profile/model/query.h"
#include "tool/optimize/choice.h"
#include "tool/optimize/compilers.h"
#include "views/pgo/sample_profiles.h"

namespace tally::optimize {
namespace {

constexpr size_t kShownLogSize = 4000;

struct Language {
  const char* flags_variable;
  InstalledCompiler compiler;
  std::string profile;  // empty if the compiler made none of the code that ran
};

// By the name of the variable.
using ExtraFlags = std::map<std::string, std::string>;

void show_end_of(std::string_view log) {
  if (log.size() > kShownLogSize)
    log.remove_prefix(std::min(log.find('\n', log.size() - kShownLogSize), log.size() - 1) + 1);
  fmt::print(stderr, "{}{}", log, log.empty() || log.ends_with('\n') ? "" : "\n");
}

[[noreturn]] void fail_as_not_rebuilt(std::string_view what) {
  fail(
      "the build did not make {} again with the new flags; it must honour CFLAGS and start afresh, as `make -B` and "
      "`cmake --fresh -B build && cmake --build build` do",
      what);
}

std::vector<Language> find_languages() {
  std::vector<Language> languages;
  if (auto compiler = find_compiler("CC", "cc")) languages.push_back({"CFLAGS", std::move(*compiler)});
  if (auto compiler = find_compiler("CXX", "c++")) languages.push_back({"CXXFLAGS", std::move(*compiler)});
  if (languages.empty()) fail("found neither clang nor GCC; name the project's compilers in CC and CXX");
  return languages;
}

// The files that ran and that the build may own. The system's are never replaced, even if they change meanwhile.
Paths writable_files(const Profile& profile) {
  constexpr std::array kSystemFolders{"/bin/", "/lib/", "/lib64/", "/sbin/", "/usr/bin/", "/usr/lib", "/usr/sbin/"};
  Paths paths;
  for (const Module& module : profile.modules) {
    if (std::ranges::any_of(kSystemFolders, [&](const char* folder) { return module.path.starts_with(folder); }))
      continue;
    const std::filesystem::path folder = std::filesystem::path(module.path).parent_path();
    if (access(module.path.c_str(), R_OK) == 0 && access(folder.c_str(), W_OK) == 0) paths.insert(module.path);
  }
  return paths;
}

Paths files_with_code_by(pgo::Compiler kind, const pgo::ExportedModules& modules) {
  Paths paths;
  for (const pgo::ExportedModule& exported : modules.all()) {
    for (const Function& function : exported.module->functions) {
      const std::string_view producer = exported.binary->debug_info().producer_at(function.address);
      if (pgo::compiler_of(producer) == kind && !producer.starts_with("GNU AS")) paths.insert(exported.module->path);
    }
  }
  return paths;
}

class BuildLoop {
 public:
  explicit BuildLoop(const Options& options) : options_(options), languages_(find_languages()) {}

  void run() {
    build_original();
    const Build& original = builds_.front();
    try {
      build_with_profile();
      tell_user("comparing the builds on the training run");
      time_builds(builds_, project_files_, *training_, first_run_.outcome);
      const Build& best = fastest_build(builds_, !options_.ignores_output);
      best.files.put_back(project_files_);
      write_output(best);
    } catch (const Error&) {
      restore(original);
      throw;
    }
  }

 private:
  // A failed build may have removed the folders too.
  static void restore(const Build& original) {
    Paths changed = original.files.changed();
    std::erase_if(changed,
                  [](const std::filesystem::path& path) { return !std::filesystem::exists(path.parent_path()); });
    original.files.put_back(changed);
  }

  // Setting CFLAGS switches off a default such as `CFLAGS ?= -O2`, so -O2 stands in for it.
  bool run_build(std::string_view purpose, const ExtraFlags& extra) {
    tell_user(fmt::format("building {}", purpose));
    std::vector<std::string> words{"env"};
    for (const auto& [variable, flags] : extra) {
      const char* own = std::getenv(variable.c_str());
      const char* by_default = variable == "LDFLAGS" ? "" : "-O2";
      words.push_back(fmt::format("{}={} {}", variable, own != nullptr ? own : by_default, flags));
    }
    words.insert(words.end(), {"/bin/sh", "-c", options_.build});
    last_build_ = run_program(words);
    return last_build_.succeeded();
  }

  [[noreturn]] void fail_with_build_log(std::string_view way_out) const {
    show_end_of(last_build_.output);
    fail("the build command {}; {}", ending_text(last_build_.wait_status), way_out);
  }

  RecordedOutcome record_checked() const {
    RecordedOutcome recorded = training_->record();
    if (recorded.outcome.wait_status != 0 && !options_.ignores_status) show_end_of(recorded.outcome.errors);
    check_training_status(options_, recorded.outcome.wait_status);
    return recorded;
  }

  void build_original() {
    if (std::getenv("CFLAGS") == nullptr && std::getenv("CXXFLAGS") == nullptr) {
      tell_user("CFLAGS is not set, so the original has the project's own flags and later builds start from -O2");
    }
    if (!run_build("the original", {})) fail_with_build_log("the end of its output is above");
    if (!find_program(options_.command[0])) fail("the build did not make {}; give its path", options_.command[0]);
    // The output is opened last, since each build may remove its folder and make it again.
    if (!std::filesystem::is_fifo(options_.output)) const OutputFile can_be_written(options_.output);
    training_.emplace(options_.command);
    first_run_ = record_checked();
    check_output_is_no_input(options_, first_run_.profile);
    builds_.emplace_back("original", writable_files(first_run_.profile));
    builds_.back().measurements.add_recorded_run(first_run_, first_run_.outcome);
  }

  // The file to write: the one that --module names, else the command's own program, else the busiest program.
  void choose_main_file() {
    const Profile& profile = first_run_.profile;
    const std::vector<bool> matches = symbols::choose_modules(profile, options_.module);
    std::tuple<bool, bool, u64> best;
    for (ModuleId id = 0; id < profile.modules.size(); ++id) {
      const Module& module = profile.modules[id];
      if (!matches[id] || !project_files_.contains(module.path)) continue;
      const bool is_library = base_name(module.path).find(".so") != std::string_view::npos;
      const std::tuple rank(module.is_program, !is_library, instruction_total(module) + 1);
      if (rank > best) std::tie(best, main_file_) = std::tie(rank, module.path);
    }
    if (main_file_.empty()) fail_as_not_rebuilt(options_.module.empty() ? "any program that ran" : options_.module);
  }

  // In the cache, since the build may clean its own folder, and goes on naming the file after tally has ended. The path
  // must need no quoting, because no way of quoting in CFLAGS suits every build system.
  std::string profile_path(pgo::Compiler kind) const {
    std::string folder = std::filesystem::absolute(cache_folder()) / "profiles";
    std::error_code unusable;
    std::filesystem::create_directory(folder, unusable);
    if (unusable || shell_quote(folder) != folder) folder = scratch_.path();
    return fmt::format("{}/{:016x}.{}", folder, hash64(to_bytes(main_file_)),
                       kind == pgo::Compiler::gcc ? "afdo" : "prof");
  }

  void write_profile(Language& language, const pgo::ExportedModules& modules) const {
    const InstalledCompiler& compiler = language.compiler;
    pgo::SampleTree tree = compiler.kind == pgo::Compiler::clang ? pgo::samples_by_probe(modules) : pgo::SampleTree();
    if (tree.attributed == 0) tree = pgo::samples_by_line(modules, compiler.kind);
    language.profile = profile_path(compiler.kind);
    OutputFile file(language.profile, 0666, OutputFile::Inputs::may_be_replaced);
    if (compiler.kind == pgo::Compiler::gcc) {
      file.write(pgo::gcc_profile(tree, compiler.version));
    } else {
      file.write(pgo::llvm_profile(tree));
    }
    file.commit();
    modules.tell_share(tree.attributed, "the source, in " + language.profile);
  }

  void train() {
    project_files_ = builds_.front().files.written_since();
    choose_main_file();
    trained_file_hash_ = hash64(MappedFile(main_file_).bytes());
    const Profile profile = record_checked().profile;
    const pgo::ExportedModules modules(profile, project_files_);
    for (Language& language : languages_) {
      const Language& first = languages_.front();
      if (&language != &first && language.compiler.kind == first.compiler.kind) {
        language.profile = first.profile;
      } else if (const Paths paths = files_with_code_by(language.compiler.kind, modules); !paths.empty()) {
        write_profile(language, pgo::ExportedModules(profile, paths));
      }
    }
    if (std::ranges::all_of(languages_, &std::string::empty, &Language::profile)) {
      fail(
          "{} has no debug info from {}; name the project's compilers in CC and CXX, and do not let the build strip it",
          main_file_, languages_.front().compiler.command);
    }
  }

  static const Recipe& recipe(const Language& language, size_t attempt) {
    return language.compiler.recipes[std::min(attempt, language.compiler.recipes.size() - 1)];
  }

  ExtraFlags training_flags(size_t attempt) const {
    ExtraFlags flags;
    for (const Language& language : languages_) flags[language.flags_variable] = recipe(language, attempt).training;
    return flags;
  }

  ExtraFlags optimising_flags(size_t attempt) const {
    ExtraFlags flags;
    std::set<std::string> profile_options;
    for (const Language& language : languages_) {
      if (language.profile.empty()) continue;
      const std::string option = recipe(language, attempt).profile_option + language.profile;
      flags[language.flags_variable] = fmt::format("{} {}", option, recipe(language, attempt).optimising);
      profile_options.insert(option);
    }
    if (!options_.bolt.program.empty()) flags["LDFLAGS"] = "-Wl,--emit-relocs";
    // Link-time optimisation reads the profile again. Either compiler may be the one that links.
    if (profile_options.size() == 1 && attempt == 0) flags["LDFLAGS"] += " " + *profile_options.begin();
    return flags;
  }

  void build_with_profile() {
    constexpr size_t kAttempts = 2;
    ExtraFlags trained_with;
    for (size_t attempt = 0; attempt < kAttempts; ++attempt) {
      if (attempt > 0) warn("the build failed, so tally tries more cautious flags");
      if (training_flags(attempt) != trained_with) {
        if (!run_build("for training", training_flags(attempt))) continue;
        train();
        trained_with = training_flags(attempt);
      }
      if (!run_build("with the profile", optimising_flags(attempt))) continue;
      if (hash64(MappedFile(main_file_).bytes()) == trained_file_hash_) fail_as_not_rebuilt(main_file_);
      return add_optimised_builds();
    }
    fail_with_build_log("it fails only with tally's flags, so check that CC and CXX name the compilers that it uses");
  }

  void add_optimised_builds() {
    const RecordedOutcome recorded = training_->record();
    Build& compiled = builds_.emplace_back("with the profile", project_files_);
    compiled.measurements.add_recorded_run(recorded, first_run_.outcome);
    if (options_.bolt.program.empty()) return;

    Build& laid_out = builds_.emplace_back("with the profile and BOLT", project_files_);
    const pgo::ExportedModules modules(recorded.profile, project_files_);
    for (const pgo::ExportedModule& exported : modules.all()) {
      tell_user("running BOLT on " + exported.module->path);
      try {
        laid_out.files.replace_copy(exported.module->path, run_bolt(exported, options_.bolt).copy);
      } catch (const Error& refusal) {
        warn("{}", refusal.what());
      }
    }
    if (laid_out.files.changed().empty()) return builds_.pop_back();
    laid_out.files.put_back(project_files_);
    laid_out.measurements.add_recorded_run(training_->record(), first_run_.outcome);
  }

  void write_output(const Build& best) const {
    OutputFile output(options_.output, 0777);
    const MappedFile program(best.files.copy_of(main_file_));
    output.write(program.bytes());
    output.commit();
    fmt::print("{}", first_run_.outcome.output);
    if (&best == &builds_.front()) {
      return tell_user(fmt::format("there is no gain, so {} is the original {}", output.path(), main_file_));
    }
    for (const std::string& path : project_files_) {
      if (path != main_file_) tell_user(fmt::format("{} is optimised too, where it is", path));
    }
    tell_user(fmt::format("wrote {}, which is {} built {}", output.path(), main_file_, best.name));
    const elf::File file(program.bytes(), main_file_);
    const elf::Section* strings = file.find_section(".dynstr");
    if (strings != nullptr && to_text(file.content(*strings)).find("$ORIGIN") != std::string_view::npos &&
        std::filesystem::path(real_path(output.path())).parent_path() !=
            std::filesystem::path(main_file_).parent_path()) {
      warn("it looks for libraries relative to its own folder ($ORIGIN), so run it from where {} is", main_file_);
    }
  }

  const Options& options_;
  std::vector<Language> languages_;
  TemporaryFolder scratch_;
  std::optional<Training> training_;
  RecordedOutcome first_run_;  // of the original
  ProgramResult last_build_;
  Paths project_files_;
  std::string main_file_;
  u64 trained_file_hash_ = 0;
  Builds builds_;
};

}  // namespace

void build_and_optimize(const Options& options) { BuildLoop(options).run(); }

}  // namespace tally::optimize

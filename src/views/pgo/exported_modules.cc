#include "views/pgo/exported_modules.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/text.h"
#include "binary/symbols/module_choice.h"
#include "profile/model/query.h"

namespace tally::pgo {
namespace {

const Module* busiest_module(const Profile& profile) {
  const auto busiest =
      std::ranges::max_element(profile.modules, {}, [](const Module& module) { return instruction_total(module); });
  return busiest == profile.modules.end() ? nullptr : &*busiest;
}

[[noreturn]] void fail_without_module(const Profile& profile, const std::string& pattern) {
  const Module* busiest = busiest_module(profile);
  if (busiest == nullptr) fail("the profile holds no counts; record a program first");
  if (busiest->architecture == Architecture::llvm_ir) {
    fail("the profile holds counts of LLVM IR, not of machine code; give it to clang through `tally plugin --use`");
  }
  const std::string wanted =
      pattern.empty() ? "the command's own program" : fmt::format("a module that matches '{}'", pattern);
  fail("the profile has no counts for {}; choose another with --module, such as {}", wanted, busiest->path);
}

}  // namespace

std::string_view ExportedModule::symbol_of(const Function& function) const {
  if (!function.symbol.empty()) return function.symbol;
  const symbols::NamedRange* named = binary->symbols().function_at(function.address);
  return named != nullptr && named->address == function.address ? named->symbol : std::string_view();
}

std::map<const Function*, u64> ExportedModule::instructions_by_function() const {
  std::map<const Function*, u64> totals;
  for (const Block& block : module->blocks) {
    if (const Function* function = function_at(*module, block.address))
      totals[function] += block.count * block.instructions;
  }
  return totals;
}

ExportedModules::ExportedModules(const Profile& profile, const ExportOptions& options)
    : profile_(profile), binaries_(profile, options.search) {
  const std::vector<bool> chosen = symbols::choose_modules(profile, options.module);
  for (ModuleId id = 0; id < profile.modules.size(); ++id) {
    const Module& module = profile.modules[id];
    const bool is_wanted = options.module.empty() ? module.is_program : chosen[id];
    if (!is_wanted || module.blocks.empty() || !symbols::has_file(module)) continue;
    modules_.push_back({id, &module, &binaries_.require(id), instruction_total(module)});
  }
  if (modules_.empty()) fail_without_module(profile, options.module);
}

ExportedModules::ExportedModules(const Profile& profile, const std::set<std::string>& paths)
    : profile_(profile), binaries_(profile, {}) {
  for (ModuleId id = 0; id < profile.modules.size(); ++id) {
    const Module& module = profile.modules[id];
    if (!paths.contains(module.path) || module.blocks.empty()) continue;
    modules_.push_back({id, &module, &binaries_.require(id), instruction_total(module)});
  }
}

const ExportedModule& ExportedModules::only() const {
  if (modules_.size() == 1) return modules_[0];
  const std::string& first = modules_[0].module->path;
  const std::string& second = modules_[1].module->path;
  if (first == second) fail("the profile holds several builds of {}; export a profile of one build", first);
  fail("this format describes one file, but {} fit, such as {} and {}; choose one with --module", modules_.size(),
       first, second);
}

std::string ExportedModules::name() const {
  return modules_.size() == 1 ? modules_[0].module->path : fmt::format("the set of {} modules", modules_.size());
}

void ExportedModules::tell_share(u64 attributed, std::string_view to_what) const {
  u64 own = 0;
  for (const ExportedModule& exported : modules_) {
    own += exported.instructions;
    if (!exact_modules(profile_)[exported.id])
      warn("the counts of {} are not exact; `tally report` says why", exported.module->path);
  }
  const u64 whole = instruction_total(profile_);
  tell_user(fmt::format("attributed {} of the {} instructions of {} to {}; that is {} of the whole run",
                        share_text(attributed, own), with_separators(own), name(), to_what,
                        share_text(attributed, whole)));
  const Module& busiest = *busiest_module(profile_);
  if (own < whole / 10 && instruction_total(busiest) > own) {
    tell_user(fmt::format("{} of the run was in {}; --module chooses it", share_text(instruction_total(busiest), whole),
                          busiest.path));
  }
}

bool is_one_word(std::string_view name) {
  return !name.empty() && name[0] != '#' && name[0] != '[' &&
         std::ranges::none_of(name, [](char c) { return static_cast<u8>(c) <= ' '; });
}

std::string output_word(const OutputFile& output) { return output.path() == "-" ? "FILE" : shell_quote(output.path()); }

}  // namespace tally::pgo

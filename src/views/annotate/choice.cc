#include "views/annotate/choice.h"

#include <algorithm>
#include <map>

#include "base/support/error.h"
#include "base/support/greatest_first.h"
#include "base/support/hash.h"
#include "base/support/saturate.h"
#include "binary/elf/code_hash.h"
#include "binary/symbols/module_choice.h"
#include "profile/analysis/counts.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/function_filter.h"
#include "views/source/inline_paths.h"

namespace tally::annotate {
namespace {

// Symbols come first; the unwind tables add the functions of a stripped file.
std::vector<Function> functions_in(const symbols::Binary& binary) {
  std::vector<Function> functions;
  for (const auto& [address, size, symbol] : binary.symbols().functions())
    functions.push_back({address, size, std::string(symbol)});
  for (const auto& [address, end] : binary.unwind_info().extents()) {
    if (binary.symbols().function_at(address) == nullptr) functions.push_back({address, end - address});
  }
  std::ranges::sort(functions, {}, &Function::address);
  return functions;
}

std::vector<Chosen> listed_functions(const Profile& profile, const std::vector<bool>& is_chosen,
                                     std::string_view metric) {
  std::vector<Chosen> listed;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    if (!is_chosen[id] || module.path.starts_with('[')) continue;
    const std::vector<u64> weights = function_values(module, metric);
    for (size_t i = 0; i < module.functions.size(); i++) listed.push_back({id, module.functions[i], weights[i]});
  }
  return listed;
}

void add_from_binary(const Profile& profile, ModuleId id, const symbols::Binary& binary, const std::string& pattern,
                     std::map<Frame, Chosen>& found) {
  Module whole{.functions = functions_in(binary)};
  symbols::add_aliases(whole, binary.symbols());
  const FunctionFilter filter({&whole, 1}, {pattern});
  for (const Function& function : whole.functions) {
    if (!filter.matches(whole, function)) continue;
    const Function* ran = function_starting_at(profile.modules[id], function.address);
    found.try_emplace({id, function.address}, Chosen{id, ran != nullptr ? *ran : function});
  }
}

// The weight of such a function is that of the inlined code that was asked for.
void add_hosts(source::Positions& positions, source::InlinePaths& paths, ModuleId id, std::string_view metric,
               std::map<Frame, Chosen>& found) {
  const Module& module = positions.profile().modules[id];
  const std::vector<Series::Row> values = address_values(module, metric);
  for (const InstructionCount& instruction : instruction_counts(module)) {
    const u32 path = paths.at({id, instruction.address});
    if (path == kNoNode) continue;
    const Function& host = *function_at(module, instruction.address);
    Chosen& chosen = found.try_emplace({id, host.address}, Chosen{id, host}).first->second;
    chosen.inlined.insert(positions.function(paths.source_of(paths[path].frame)).name);
    for (const Series::Row& row : std::ranges::equal_range(values, instruction.address, {}, &Series::Row::place))
      add_to(chosen.weight, row.value);
  }
}

std::vector<Chosen> matching_functions(const Profile& profile, symbols::Binaries& binaries, const Choice& choice,
                                       const std::vector<bool>& is_chosen) {
  const std::vector<Chosen> listed = listed_functions(profile, is_chosen, choice.metric);
  source::Positions positions(profile, binaries);
  std::map<Frame, Chosen> all;
  for (const std::string& pattern : choice.functions) {
    source::InlinePaths paths(positions, {.globs = {{pattern}}});
    const FunctionFilter filter(paths.function_lists(), {pattern});
    std::map<Frame, Chosen> found;
    for (const Chosen& chosen : listed) {
      if (filter.matches(profile.modules[chosen.module], chosen.function))
        found.try_emplace({chosen.module, chosen.function.address}, chosen);
    }
    for (ModuleId id = 0; id < profile.modules.size(); id++) {
      if (is_chosen[id] && !paths.empty()) add_hosts(positions, paths, id, choice.metric, found);
    }
    for (ModuleId id = 0; id < profile.modules.size() && found.empty(); id++) {
      const Module& module = profile.modules[id];
      if (!is_chosen[id] || !symbols::has_file(module) || (choice.module.empty() && !module.is_program)) continue;
      add_from_binary(profile, id, binaries.require(id), pattern, found);
    }
    if (found.empty())
      fail(
          "no function matches '{}'; `tally report --inlines --top 0` lists those that ran, and inlined ones need "
          "debug info",
          pattern);
    all.merge(found);
  }
  std::vector<Chosen> result;
  result.reserve(all.size());
  for (auto& [frame, chosen] : all) result.push_back(std::move(chosen));
  return result;
}

}  // namespace

Selection choose_functions(const Profile& profile, symbols::Binaries& binaries, const Choice& choice) {
  const std::vector<bool> is_chosen = symbols::choose_modules(profile, choice.module);
  std::vector<Chosen> functions = choice.functions.empty() ? listed_functions(profile, is_chosen, choice.metric)
                                                           : matching_functions(profile, binaries, choice, is_chosen);
  if (choice.functions.empty() && profile.runs > 0) {
    std::erase_if(functions, [](const Chosen& chosen) { return chosen.weight == 0; });
  }
  if (functions.empty()) fail("there is no function to annotate; `tally report --by module` shows what was counted");
  sort_greatest_first(functions, &Chosen::weight);
  const size_t left_out = choice.top == 0 ? 0 : functions.size() - std::min<size_t>(functions.size(), choice.top);
  functions.resize(functions.size() - left_out);
  return {std::move(functions), left_out};
}

Profile profile_of_binary(const std::string& path, const symbols::SearchOptions& search) {
  const symbols::Binary binary(path, search);
  const u16 type = binary.elf().header().e_type;
  if (type != ET_EXEC && type != ET_DYN) fail("{} is not a program or a shared library; link it first", path);
  if (!binary.elf().has_code()) fail("{} holds debug info and no code; name the binary itself", path);
  Module module{.path = binary.path(), .is_program = true, .functions = functions_in(binary)};
  if (module.functions.empty())
    fail("{} has neither symbols nor unwind info to find functions by; record it first", path);
  return {.runs = 0, .modules = {std::move(module)}};
}

const Module& bind_binary(Profile& profile, const std::string& path) {
  const symbols::OpenElf file(path);
  const std::string build_id = file.elf.build_id();
  const std::string hash = content_hash(file.elf.bytes());
  const std::string code_hash = elf::code_hash(file.elf);
  const auto module = std::ranges::find_if(profile.modules, [&](const Module& candidate) {
    if (candidate.build_id.empty()) return candidate.content_hash == hash;
    return candidate.build_id == build_id && (candidate.code_hash.empty() || candidate.code_hash == code_hash);
  });
  if (module == profile.modules.end()) {
    fail("{} does not match any module of the profile; record it again, or name no profile", path);
  }
  module->path = real_path(path);
  return *module;
}

}  // namespace tally::annotate

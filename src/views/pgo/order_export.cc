// The two files that make lld reorder functions: a list of symbols, hottest first, or a graph of weighted calls.
#include <algorithm>
#include <map>
#include <set>

#include "base/support/error.h"
#include "profile/model/query.h"
#include "views/pgo/exported_modules.h"
#include "views/pgo/exports.h"

namespace tally::pgo {
namespace {

// Empty for a function that the linker cannot move by name.
std::string_view movable_symbol(const ExportedModule& exported, const Function* function) {
  if (function == nullptr) return {};
  const std::string_view symbol = exported.symbol_of(*function);
  return is_one_word(symbol) && !is_stub(symbol) ? symbol : std::string_view();
}

// Local functions of one name are one symbol to the linker.
using Weights = std::map<std::string, u64, std::less<>>;

std::vector<std::pair<std::string, u64>> heaviest_first(const Weights& weights) {
  std::vector<std::pair<std::string, u64>> rows(weights.begin(), weights.end());
  std::ranges::sort(
      rows, [](const auto& a, const auto& b) { return std::tie(b.second, a.first) < std::tie(a.second, b.first); });
  return rows;
}

Weights instructions_by_symbol(const ExportedModule& exported) {
  Weights weights;
  for (const auto& [function, instructions] : exported.instructions_by_function()) {
    const std::string_view symbol = movable_symbol(exported, function);
    if (!symbol.empty()) weights[std::string(symbol)] += instructions;
  }
  return weights;
}

// Returns the symbols that it has written.
std::set<std::string_view> write_call_graph(const ExportedModule& exported, OutputFile& output) {
  std::set<std::string_view> named;
  Weights calls;
  for (const Edge& edge : exported.module->edges) {
    if (edge.to_module != exported.id || edge.kind == EdgeKind::fall_through) continue;
    const Function* target = function_at(*exported.module, edge.to);
    const std::string_view caller = movable_symbol(exported, function_at(*exported.module, edge.from));
    const std::string_view callee = movable_symbol(exported, target);
    if (caller.empty() || callee.empty() || caller == callee || target->address != edge.to) continue;
    calls[fmt::format("{} {}", caller, callee)] += edge.count;
    named.insert({caller, callee});
  }
  for (const auto& [pair, count] : heaviest_first(calls)) output.write(fmt::format("{} {}\n", pair, count));
  return named;
}

// A linked file shows no trace of -ffunction-sections, unless the compiler wrote its options into the debug info.
void warn_of_missing_sections(const ExportedModule& exported) {
  const auto functions = exported.instructions_by_function();
  const auto hottest = std::ranges::max_element(functions, {}, [](const auto& entry) { return entry.second; });
  if (hottest == functions.end()) return;
  const std::string_view producer = exported.binary->debug_info().producer_at(hottest->first->address);
  const auto has = [&](const char* text) { return producer.find(text) != std::string_view::npos; };
  if (has(" -g") && !has(" -ffunction-sections")) {
    warn("{} was built without -ffunction-sections, and without it the linker moves no function",
         exported.module->path);
  }
}

}  // namespace

void export_order(const Profile& profile, const ExportOptions& options, OutputFile& output) {
  const ExportedModules modules(profile, options);
  const ExportedModule& exported = modules.only();
  if (is_stripped(exported.binary->debug_elf()) && is_stripped(exported.binary->elf())) {
    fail("{} is stripped, and the linker needs the names of its functions; use --search-dir to find an unstripped copy",
         exported.module->path);
  }
  Weights weights = instructions_by_symbol(exported);
  if (options.call_graph) {
    const std::set<std::string_view> named = write_call_graph(exported, output);
    std::erase_if(weights, [&](const auto& entry) { return !named.contains(entry.first); });
  }
  u64 attributed = 0;
  for (const auto& [symbol, instructions] : heaviest_first(weights)) {
    if (!options.call_graph) output.write(symbol + "\n");
    attributed += instructions;
  }
  warn_of_missing_sections(exported);
  modules.tell_share(attributed, "named functions");
  tell_user(fmt::format("next: cc -ffunction-sections -fuse-ld=lld -Wl,--{}-ordering-file={} ...",
                        options.call_graph ? "call-graph" : "symbol", output_word(output)));
}

}  // namespace tally::pgo

#include "views/pgo/sample_tree.h"

#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally::pgo {

Compiler compiler_of(std::string_view producer) {
  if (producer.find("clang") != std::string_view::npos) return Compiler::clang;
  return producer.starts_with("GNU ") ? Compiler::gcc : Compiler::other;
}

std::string origin_name(std::string_view symbol) {
  constexpr std::string_view kUnique = ".__uniq.";  // from -funique-internal-linkage-names, and part of the name
  const size_t unique = symbol.find(kUnique);
  if (unique == std::string_view::npos) return std::string(source_symbol(symbol));
  return std::string(symbol.substr(0, symbol.find('.', unique + kUnique.size())));
}

bool is_split_off(std::string_view symbol) {
  return whole_function_symbol(symbol) != symbol || symbol.find(".part.") != std::string_view::npos;
}

std::optional<Callee> callee_of(const Profile& profile, const ExportedModule& from, const Edge& edge) {
  if (edge.kind == EdgeKind::fall_through) return std::nullopt;
  const Function* callee = function_starting_at(profile.modules[edge.to_module], edge.to);
  if (callee == nullptr) return std::nullopt;
  if (edge.kind == EdgeKind::jump && callee == function_at(*from.module, edge.from)) return std::nullopt;
  std::string_view symbol = edge.to_module == from.id ? from.symbol_of(*callee) : callee->symbol;
  symbol = symbol.substr(0, symbol.find('@'));
  if (is_split_off(symbol)) return std::nullopt;
  return Callee{callee, symbol};
}

}  // namespace tally::pgo

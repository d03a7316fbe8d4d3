#include "binary/symbols/dwarf_entries.h"

#include <algorithm>

namespace tally::symbols {
namespace {

namespace dw = llvm::dwarf;
using llvm::DWARFDie;

// Real chains have up to four entries and real names a dozen scopes, but damaged ones may loop.
constexpr size_t kMaxChainLength = 8;
constexpr int kMaxScopes = 64;

bool is_class(const DWARFDie& die) {
  return die.getTag() == dw::DW_TAG_structure_type || die.getTag() == dw::DW_TAG_class_type ||
         die.getTag() == dw::DW_TAG_union_type;
}

}  // namespace

std::string_view DwarfEntries::text(const DWARFDie& die, llvm::ArrayRef<dw::Attribute> attributes) const {
  const std::optional<llvm::DWARFFormValue> value = die.find(attributes);
  if (!value || (value->getForm() != dw::DW_FORM_GNU_strp_alt && value->getForm() != dw::DW_FORM_strp_sup)) {
    return dw::toStringRef(value);
  }
  if (shared_ == nullptr) return {};
  u64 offset = value->getRawUValue();
  return (*shared_)->getStringExtractor().getCStrRef(&offset);
}

llvm::SmallVector<DWARFDie, 4> DwarfEntries::chain(DWARFDie die) const {
  llvm::SmallVector<DWARFDie, 4> entries;
  while (die && entries.size() < kMaxChainLength) {
    entries.push_back(die);
    const auto link = die.find({dw::DW_AT_abstract_origin, dw::DW_AT_specification});
    if (!link) break;
    const dw::Form form = link->getForm();
    if (form == dw::DW_FORM_GNU_ref_alt || form == dw::DW_FORM_ref_sup4 || form == dw::DW_FORM_ref_sup8) {
      die = shared_ != nullptr ? (*shared_)->getDIEForOffset(link->getRawUValue()) : DWARFDie();
    } else {
      die = die.getAttributeValueAsReferencedDie(*link);
    }
  }
  return entries;
}

std::string DwarfEntries::scoped_name(const DWARFDie& die) const {
  std::string result;
  bool is_in_closure = false;
  DWARFDie scope = die;
  for (int depth = 0; scope && scope.getParent() && depth < kMaxScopes; depth++) {
    const auto entries = chain(scope);
    std::string_view name;
    for (const DWARFDie& entry : entries) name = name.empty() ? text(entry, dw::DW_AT_name) : name;
    if (is_class(scope) && (name.empty() || name.starts_with("<lambda"))) {
      name = is_in_closure ? "{lambda(...)}" : "{unnamed type}";
    }
    if (name.empty() && scope.getTag() == dw::DW_TAG_namespace) name = "(anonymous namespace)";
    if (!name.empty()) result.insert(0, result.empty() ? std::string(name) : std::string(name) + "::");
    is_in_closure = name.starts_with("operator") || name.starts_with("_FUN") || name.starts_with("__invoke") ||
                    name.find("<lambda") <= 1;
    scope = entries.back().getParent();
  }
  return result;
}

u32 number_of(const DWARFDie& die, dw::Attribute attribute) {
  return static_cast<u32>(dw::toUnsigned(die.find(attribute), 0));
}

DWARFDie declaration_of(const DWARFDie& die) {
  if (die.find(dw::DW_AT_decl_line) || !die.find(dw::DW_AT_artificial)) return die;
  return is_class(die.getParent()) ? die.getParent() : die;
}

}  // namespace tally::symbols

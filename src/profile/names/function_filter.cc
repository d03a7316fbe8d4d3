#include "profile/names/function_filter.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/model/query.h"
#include "profile/names/abridge.h"
#include "profile/names/demangle.h"
#include "profile/names/names.h"

namespace tally {
namespace {

bool matches_whole(const std::string& glob, std::string_view symbol, u64 address) {
  if (glob == symbol_name("", address) || glob_matches(glob, symbol_name(symbol, address))) return true;
  if (symbol.empty()) return false;
  const std::string source(source_symbol(symbol));
  if (glob_matches(glob, std::string(symbol)) || glob_matches(glob, source)) return true;
  if (glob_matches(glob, comparable_name(symbol))) return true;
  const std::string short_name = name_without_signature(source);
  return !short_name.empty() && glob_matches(glob, short_name);
}

bool matches_inner_scopes(const std::string& glob, std::string_view symbol) {
  std::string name = name_without_templates(source_symbol(symbol));
  // A name from debug info is not mangled.
  if (name.empty()) name = replace_brackets(symbol, '<', '>', "");
  for (size_t start = 0; start < name.size(); start = std::min(name.find("::", start), name.size()) + 2) {
    if (glob_matches(glob, name.substr(start))) return true;
  }
  return false;
}

}  // namespace

bool FunctionFilter::Pattern::matches(std::string_view symbol, u64 address) const {
  return is_loose ? matches_inner_scopes(glob, symbol) : matches_whole(glob, symbol, address);
}

bool FunctionFilter::Pattern::matches(const Module& module, const Function& function) const {
  const auto is_matching_alias = [&](const Attribute& attribute) {
    return attribute.key == kAliasAttribute && matches(attribute.value, function.address);
  };
  return matches(function.symbol, function.address) ||
         std::ranges::any_of(std::ranges::equal_range(module.attributes, function.address, {}, &Attribute::address),
                             is_matching_alias);
}

FunctionFilter::FunctionFilter(std::span<const Module> modules, const std::vector<std::string>& globs) {
  const auto has_match = [&](const Pattern& pattern) {
    return std::ranges::any_of(modules, [&](const Module& module) {
      return std::ranges::any_of(module.functions, [&](const Function& f) { return pattern.matches(module, f); });
    });
  };
  for (const std::string& glob : globs) {
    Pattern& pattern = patterns_.emplace_back(Pattern{glob});
    pattern.is_loose = !has_match(pattern);
    pattern.is_matched = !pattern.is_loose || has_match(pattern);
  }
}

const std::string* FunctionFilter::unmatched() const {
  const auto pattern = std::ranges::find(patterns_, false, &Pattern::is_matched);
  return pattern == patterns_.end() ? nullptr : &pattern->glob;
}

void FunctionFilter::require_matches() const {
  if (const std::string* glob = unmatched()) {
    fail(
        "no function that ran matches '{}'; `tally report --inlines --top 0` lists them, and inlined ones need debug "
        "info",
        *glob);
  }
}

bool FunctionFilter::matches(std::string_view symbol, u64 address) const {
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) { return pattern.matches(symbol, address); });
}

bool FunctionFilter::matches(const Module& module, const Function& function) const {
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) { return pattern.matches(module, function); });
}

bool FunctionFilter::matches(const Profile& profile, Frame frame) const {
  if (frame.module == kNoModule) return false;
  const Module& module = profile.modules[frame.module];
  const Function* function = function_starting_at(module, frame.address);
  return function != nullptr ? matches(module, *function) : matches("", frame.address);
}

}  // namespace tally

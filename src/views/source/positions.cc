#include "views/source/positions.h"

#include <bit>
#include <cstdint>
#include <span>

#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally::source {

u32 Positions::at(Frame instruction) {
  if (instruction.module == kNoModule) return kNone;
  constexpr u64 kPageSize = 64;
  constexpr u32 kNotYetKnown = kNone - 1;
  if (const Frame page{instruction.module, instruction.address / kPageSize}; page != last_page_) {
    if (binaries_.debug_info(instruction.module).empty()) return kNone;
    last_page_id_ = pages_.intern(last_page_ = page);
    position_of_byte_.resize(pages_.size() * kPageSize, kNotYetKnown);
  }
  u32& position = position_of_byte_[last_page_id_ * kPageSize + instruction.address % kPageSize];
  if (position == kNotYetKnown)
    position = intern(instruction.module, binaries_.debug_info(instruction.module).frames_at(instruction.address));
  return position;
}

u32 Positions::outermost(u32 position) const {
  while (position != kNone && positions_[position].outer != kNone) position = positions_[position].outer;
  return position;
}

// Each inlined copy of a function has an object of its own, so that object and a line determine the whole chain.
u32 Positions::intern(ModuleId module, const std::vector<symbols::SourceFrame>& frames) {
  const auto first_new = static_cast<u32>(positions_.size());
  u32 innermost = kNone;
  for (const symbols::SourceFrame& frame : frames) {
    const u32 line = line_id(frame.at);
    const u32 id = position_index_.find_or_add(
        hash_pair(std::bit_cast<uintptr_t>(frame.function), line), positions_.size(),
        [&](u32 known) { return copy_of_position_[known] == frame.function && positions_[known].line == line; });
    (innermost == kNone ? innermost : positions_.back().outer) = id;
    if (id < first_new) break;
    positions_.push_back({.function = function_id(module, *frame.function), .line = line});
    copy_of_position_.push_back(frame.function);
  }
  return innermost;
}

u32 Positions::line_id(const symbols::SourceLine& at) {
  if (last_line_ != kNone && at.source == last_source_ && at.line == lines_[last_line_].number) return last_line_;
  // Each path has one string here, so that its address can stand for it.
  const auto [entry, is_new] = path_of_source_.try_emplace(at.source);
  if (is_new) entry->second = *paths_.insert(at.file).first;
  const std::string_view path = entry->second;
  const u32 number = path.empty() ? 0 : at.line;
  const u32 id = line_index_.find_or_add(
      hash_pair(std::bit_cast<uintptr_t>(path.data()), number), lines_.size(),
      [&](u32 known) { return lines_[known].number == number && lines_[known].file.data() == path.data(); });
  if (id == lines_.size()) lines_.push_back({path, number, at.source});
  last_source_ = at.source;
  return last_line_ = id;
}

// The variants of a C++ constructor, and Rust's instances of a generic function, have different symbols and one name.
u32 Positions::function_id(ModuleId module, const symbols::SourceFunction& function) {
  if (function.linkage_name.empty()) return kNone;
  const auto [entry, is_new] = function_of_entry_.try_emplace(
      {function.line, module, function.linkage_name.data(), function.scoped_name.data(), function.file.data()});
  if (!is_new) return entry->second;
  functions_.push_back({module, symbols::source_function_name(function), &function});
  const auto [named, is_new_name] = function_of_name_.try_emplace(
      {function.line, module, functions_.back().name, function.file}, functions_.size() - 1);
  if (!is_new_name) functions_.pop_back();
  return entry->second = named->second;
}

Frame Positions::frame_of(ModuleId module, const Function& function) {
  const std::string_view whole = whole_function_symbol(function.symbol);
  if (whole == function.symbol) return {module, function.address};
  // Two static functions may have one symbol, and the debug info says which is meant.
  const Module& listed = profile_.modules[module];
  const std::vector<symbols::SourceFrame> frames = binaries_.debug_info(module).frames_at(function.address);
  const Function* entered = frames.empty() ? nullptr : function_starting_at(listed, frames.back().function->entry);
  if (entered != nullptr && entered->symbol == whole) return {module, entered->address};
  const auto [symbols, is_new] = address_of_symbol_.try_emplace(module);
  for (const Function& other : is_new ? listed.functions : std::span<const Function>())
    symbols->second.emplace(other.symbol, other.address);
  const auto found = symbols->second.find(whole);
  return {module, found != symbols->second.end() ? found->second : function.address};
}

}  // namespace tally::source

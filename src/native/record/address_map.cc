#include "native/record/address_map.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <ranges>
#include <sstream>

namespace tally::record {

using abi::CodeRecord;

void AddressMap::set_code(const std::vector<solve::Code>& code) {
  counted_.clear();
  for (u32 index = 0; index < code.size(); index++) {
    const CodeRecord& record = code[index].record;
    const abi::Descriptor* descriptor =
        record.kind == CodeRecord::counted ? rewritten_.descriptor_of(record.key) : nullptr;
    if (descriptor != nullptr) counted_.push_back({record.base, index, descriptor});
    is_program_uncounted_ |= record.kind == CodeRecord::file && code[index].path == program_;
  }
}

void AddressMap::read_mappings() {
  constexpr auto kBetweenReadings = std::chrono::milliseconds(10);
  const auto now = std::chrono::steady_clock::now();
  if (now - last_reading_ < kBetweenReadings) return;
  last_reading_ = now;
  mappings_.clear();
  std::ifstream maps(fmt::format("/proc/{}/maps", process_));
  for (std::string line; std::getline(maps, line);) {
    std::istringstream words(line);
    u64 begin = 0;
    u64 end = 0;
    std::string rights, other, path;
    words >> std::hex >> begin;
    words.ignore() >> end >> rights >> other >> other >> other >> std::ws;
    std::getline(words, path);
    if (rights.find('x') == std::string::npos) continue;
    Location location{path == "[vdso]" ? CodeRecord::vdso : CodeRecord::generated};
    if (path.starts_with('/') && !path.ends_with(" (deleted)")) {
      // Only a program is rewritten without being counted. Any other such file has not yet told of its place.
      const bool is_rewritten = path.find(abi::kCacheSubfolder) != std::string::npos;
      if (is_rewritten && !is_program_uncounted_) continue;
      if (is_rewritten) path = program_;
      location = {CodeRecord::file, static_cast<u32>(std::ranges::find(paths_, path) - paths_.begin())};
      if (location.code == paths_.size()) paths_.push_back(path);
    }
    mappings_[begin] = {end, location};
  }
}

Location AddressMap::locate(u64 address) {
  // A module that was loaded later may lie where an earlier one was.
  for (const auto& [base, code, descriptor] : std::views::reverse(counted_)) {
    const u64 offset = address - base;
    const auto is_between = [&](u64 begin, u64 end) { return offset >= begin && offset < end; };
    if (is_between(descriptor->runtime, descriptor->copy.begin)) return {};
    const abi::Graph& graph = descriptor->graph();
    const auto is_engine = [&](const abi::LeftOut& part) {
      return part.cause == abi::LeftOut::embedded_engine && is_between(part.range.begin, part.range.end);
    };
    if (std::ranges::any_of(graph.left_out, is_engine)) return {CodeRecord::generated, 0, address};
    if (is_between(descriptor->copy.begin, descriptor->copy.end) ||
        is_between(graph.blocks[0].address, u64{graph.blocks[graph.blocks.size - 1].address} + 1)) {
      return {CodeRecord::counted, code, offset};
    }
  }
  for (int round = 0; round < 2; round++) {
    const auto after = mappings_.upper_bound(address);
    if (after != mappings_.begin() && address < std::prev(after)->second.end) {
      Location location = std::prev(after)->second.location;
      if (location.kind == CodeRecord::generated) location.address = address;
      return location;
    }
    if (round == 0) read_mappings();
  }
  return {};
}

// Each line is START SIZE NAME. Anyone can make a file in /tmp, so as in perf it must be the user's own or root's,
// unless the user is root.
void AddressMap::read_generated_names() {
  const std::string path = fmt::format("/tmp/perf-{}.map", process_);
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  if (geteuid() != 0 && status.st_uid != geteuid() && status.st_uid != 0) return;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    u64 begin = 0;
    u64 size = 0;
    std::string name;
    if (!std::getline(words >> std::hex >> begin >> size >> std::ws, name) || begin + size <= begin) continue;
    // Code that was generated later replaces what lay there.
    generated_names_.erase(generated_names_.lower_bound(begin), generated_names_.lower_bound(begin + size));
    generated_names_[begin] = {begin + size, name.ends_with('\r') ? name.substr(0, name.size() - 1) : name};
  }
}

std::string AddressMap::name_of(const Location& location) const {
  if (location.kind == CodeRecord::file) return paths_[location.code];
  const auto after = generated_names_.upper_bound(location.address);
  const bool is_named = location.kind == CodeRecord::generated && after != generated_names_.begin() &&
                        location.address < std::prev(after)->second.first;
  return is_named ? std::prev(after)->second.second : "";
}

}  // namespace tally::record

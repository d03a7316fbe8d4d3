#include "ir/counter_file.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/layout.h"
#include "ir/record.h"
#include "ir/unit.h"
#include "profile/normalize.h"
#include "support/hash.h"

namespace tally::ir {
namespace {

// The records of one program or library in one run. A forked child has records of its own for the same units.
struct LoadedFile {
  bool is_program = false;
  std::map<u64, CountedUnit> units;  // by the hash of their descriptions
};

std::vector<std::string> split_command(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\0'), text.size());
    words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

class Reader {
 public:
  Reader(Bytes bytes, const std::string& name) : in_(bytes, name), name_(name) {}

  Profile read() {
    while (!in_.at_end()) read_record();
    std::set<u64> runs;
    for (const auto& [key, file] : files_) {
      runs.insert(key.first);
      add_module(key.second, file);
    }
    profile_.runs = runs.size();
    profile_.commands.assign(commands_.begin(), commands_.end());
    normalize(profile_);
    return std::move(profile_);
  }

 private:
  void read_record() {
    const u64 start = in_.position();
    const auto header = in_.read<RecordHeader>();
    if (header.magic != kRecordMagic) fail_damaged(name_);
    LoadedFile& file = files_[{header.run, std::string(to_text(in_.take(header.path_size)))}];
    file.is_program = header.is_program != 0;
    if (header.command_size > 0) commands_.insert(split_command(to_text(in_.take(header.command_size))));
    const Bytes description = in_.take(header.description_size);
    if (hash64(description) != header.description_hash) fail_damaged(name_);

    CountedUnit& counted = file.units[header.description_hash];
    if (counted.unit == nullptr) counted.unit = &unit(header.description_hash, description);
    in_.seek(start + counters_offset(header));
    add_counters(counted, header.counters);
  }

  const Unit& unit(u64 hash, Bytes description) {
    auto found = units_.find(hash);
    if (found == units_.end()) found = units_.emplace(hash, decode_unit(description, name_)).first;
    return found->second;
  }

  void add_counters(CountedUnit& counted, u64 count) {
    u64 expected = 0;
    for (const FunctionShape& function : counted.unit->functions) expected += counters_of(function);
    if (count != expected) fail_damaged(name_);
    ByteReader values(in_.take(counters_size(count)), name_);
    counted.counters.resize(count);
    for (u64& sum : counted.counters) {
      // No program runs for long enough to reach this, and below it no later sum can wrap.
      constexpr u64 kMaxTotal = u64{1} << 62;
      const auto value = values.read<u64>();
      if (value > kMaxTotal - total_) fail_damaged(name_);
      total_ += value;
      sum += value;
    }
  }

  // The units fix every address, so they are the module's identity: runs of one build merge, and builds stay apart.
  void add_module(const std::string& path, const LoadedFile& file) {
    ByteWriter hashes;
    std::vector<const CountedUnit*> units;
    for (const auto& [hash, counted] : file.units) {
      hashes.write(hash);
      units.push_back(&counted);
    }
    Module module = lay_out(units, profile_.modules.size());
    module.path = path;
    module.content_hash = content_hash(hashes.bytes());
    module.is_program = file.is_program;
    profile_.modules.push_back(std::move(module));
  }

  ByteReader in_;
  const std::string& name_;
  u64 total_ = 0;
  std::map<u64, Unit> units_;
  std::map<std::pair<u64, std::string>, LoadedFile> files_;  // by run and path
  std::set<std::vector<std::string>> commands_;
  Profile profile_;
};

}  // namespace

bool is_counter_file(Bytes bytes) {
  return bytes.size() >= sizeof kRecordMagic && ByteReader(bytes, "").read<u64>() == kRecordMagic;
}

Profile read_counter_file(Bytes bytes, const std::string& name) { return Reader(bytes, name).read(); }

}  // namespace tally::ir

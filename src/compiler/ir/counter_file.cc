#include "compiler/ir/counter_file.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/support/hash.h"
#include "compiler/ir/layout.h"
#include "compiler/ir/record.h"
#include "compiler/ir/unit.h"
#include "profile/model/normalize.h"

namespace tally::ir {
namespace {

// A forked child has records of its own for the same units, and they are summed here.
struct LoadedUnit {
  CountedUnit counted;
  std::set<std::pair<u64, size_t>> functions;  // the run-time address and the index of each that stored one
  std::map<u64, u64> calls;                    // by CallSlot::key
};

// A program or a library.
struct LoadedFile {
  bool is_program = false;
  u64 lost_calls = 0;
  bool was_shared = false;
  ModuleId id = kNoModule;
  std::map<u64, LoadedUnit> units;  // by the hash of their descriptions
};

// The files of one run, by path. They share an address space.
using Run = std::map<std::string, LoadedFile>;

std::vector<std::string> split_command(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\0'), text.size());
    words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

// The units fix every address, so they are the module's identity: runs of one build merge, and builds stay apart.
void add_module(Profile& profile, const std::string& path, LoadedFile& file) {
  ByteWriter hashes;
  std::vector<CountedUnit*> units;
  for (auto& [hash, unit] : file.units) {
    hashes.write(hash);
    units.push_back(&unit.counted);
  }
  file.id = profile.modules.size();
  Module& module = profile.modules.emplace_back(lay_out(units, file.id));
  module.path = path;
  module.content_hash = content_hash(hashes.bytes());
  module.is_program = file.is_program;
  if (file.lost_calls > 0) {
    profile.gaps.push_back({GapKind::unexplained, file.id, 0,
                            "indirect calls had too many targets to list; the counts of blocks hold", file.lost_calls});
  }
  if (file.was_shared) {
    profile.gaps.push_back({GapKind::unexplained, file.id, 0,
                            "a child made by _Fork or clone may have lost counts; build its maker with the plugin", 1});
  }
}

struct Target {
  Frame frame;  // with kNoModule if libraries that were closed and opened have put several functions at the address
  std::string_view symbol;
};

std::map<u64, Target> targets_by_address(const Run& run) {
  std::map<u64, Target> targets;
  for (const auto& [path, file] : run) {
    for (const auto& [hash, unit] : file.units) {
      for (const auto& [address, index] : unit.functions) {
        const Target target{{file.id, unit.counted.function_addresses[index]},
                            unit.counted.unit->functions[index].symbol};
        Target& known = targets.try_emplace(address, target).first->second;
        if (known.symbol != target.symbol) known.frame = {};
      }
    }
  }
  return targets;
}

class Reader {
 public:
  Reader(Bytes bytes, const std::string& name) : in_(bytes, name), name_(name) {}

  Profile read() {
    while (!in_.at_end()) read_record();
    for (auto& [id, run] : runs_) {
      for (auto& [path, file] : run) add_module(profile_, path, file);
      add_indirect_calls(run);
    }
    profile_.runs = runs_.size();
    profile_.commands.assign(commands_.begin(), commands_.end());
    normalize(profile_);
    return std::move(profile_);
  }

 private:
  void read_record() {
    const u64 start = in_.position();
    const auto header = in_.read<RecordHeader>();
    if (header.magic != kRecordMagic) fail_damaged(name_);
    LoadedFile& file = runs_[header.run][std::string(to_text(in_.take(header.path_size)))];
    file.is_program = header.is_program != 0;
    if (header.command_size > 0) commands_.insert(split_command(to_text(in_.take(header.command_size))));
    const Bytes description = in_.take(header.description_size);
    if (hash64(description) != header.description_hash) fail_damaged(name_);

    LoadedUnit& unit = file.units[header.description_hash];
    unit.counted.unit = &described_unit(header.description_hash, description);
    const CounterLayout layout = counter_layout(*unit.counted.unit);
    if (header.counters != layout.end) fail_damaged(name_);
    in_.seek(start + counters_offset(header));
    ByteReader words(in_.take(counters_size(layout.end)), name_);
    unit.counted.counters.resize(layout.addresses);
    for (u64& sum : unit.counted.counters) sum += checked(words.read<u64>());
    for (size_t index = 0; index < unit.counted.unit->functions.size(); ++index) {
      if (const auto address = words.read<u64>(); address != 0) unit.functions.emplace(address, index);
    }
    const auto losses = words.read<u64>();
    file.lost_calls += checked(losses & ~kSharedWithChild);
    file.was_shared |= (losses & kSharedWithChild) != 0;
    for (u32 slot = 0; slot < unit.counted.unit->call_slots; ++slot) {
      const auto key = words.read<u64>();
      if (const u64 count = checked(words.read<u64>()); count > 0) unit.calls[key] += count;
    }
  }

  const Unit& described_unit(u64 hash, Bytes description) {
    auto found = units_.find(hash);
    if (found == units_.end()) found = units_.emplace(hash, decode_unit(description, name_)).first;
    return found->second;
  }

  u64 checked(u64 count) {
    // No program runs for long enough to reach this, and below it no later sum can wrap.
    constexpr u64 kMaxTotal = u64{1} << 62;
    if (count > kMaxTotal - total_) fail_damaged(name_);
    total_ += count;
    return count;
  }

  void add_indirect_calls(const Run& run) {
    const std::map<u64, Target> targets = targets_by_address(run);
    for (const auto& [path, file] : run) {
      for (const auto& [hash, unit] : file.units) {
        for (const auto& [key, count] : unit.calls) {
          const u64 site = key >> kAddressBits;
          if (site >= unit.counted.call_addresses.size()) fail_damaged(name_);
          const auto target = targets.find(key - (site << kAddressBits));
          if (target == targets.end() || target->second.frame.module == kNoModule) continue;
          const auto [module, address] = target->second.frame;
          profile_.modules[file.id].edges.push_back(
              {unit.counted.call_addresses[site], address, count, module, EdgeKind::call, true});
        }
      }
    }
  }

  ByteReader in_;
  const std::string& name_;
  u64 total_ = 0;
  std::map<u64, Unit> units_;
  std::map<u64, Run> runs_;
  std::set<std::vector<std::string>> commands_;
  Profile profile_;
};

}  // namespace

bool is_counter_file(Bytes bytes) {
  return bytes.size() >= sizeof kRecordMagic && ByteReader(bytes, "").read<u64>() == kRecordMagic;
}

Profile read_counter_file(Bytes bytes, const std::string& name) { return Reader(bytes, name).read(); }

}  // namespace tally::ir

#include "compiler/ir/counter_file.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/hash.h"
#include "compiler/ir/layout.h"
#include "compiler/ir/record.h"
#include "compiler/ir/unit.h"
#include "profile/model/normalize.h"
#include "profile/names/demangle.h"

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

struct LoadedProcess {
  u64 ending = 0;                // the flags of all its records together
  bool has_open_record = false;  // one that has no ending of its own
};

// A process and its forked children, which have their code at the same addresses.
struct LoadedRun {
  std::map<std::string, LoadedFile> files;  // by path
  std::map<u32, LoadedProcess> processes;   // by id; version 1 has none
  u32 first_process = 0;
  u64 total = 0;  // of its counters

  u64 killed_processes() const {
    return std::ranges::count_if(processes, [](const auto& entry) {
      const auto& [ending, has_open_record] = entry.second;
      return (ending & kThreadsWereRunning) != 0 || (has_open_record && (ending & kProcessEnded) == 0);
    });
  }
};

bool is_in_use(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kInUseLockByte, .l_len = 1};
  return file && fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::vector<std::string> split_command(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\0'), text.size());
    words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

// The module's hash is that of its units, which determine every address. So runs of one build can be merged, and
// different builds stay apart.
void add_module(Profile& profile, const std::string& path, LoadedFile& file) {
  file.id = profile.modules.size();
  ByteWriter hashes;
  std::vector<CountedUnit*> units;
  for (auto& [hash, unit] : file.units) {
    hashes.write(hash);
    units.push_back(&unit.counted);
    for (const std::string& symbol : unit.counted.unit->left_out) {
      profile.gaps.push_back(
          {GapKind::uncounted_code, file.id, 0, demangle(symbol) + " is naked or no_profile_instrument_function", 1});
    }
  }
  Module& module = profile.modules.emplace_back(lay_out(units, file.id));
  module.path = path;
  module.content_hash = content_hash(hashes.bytes());
  module.is_program = file.is_program;
  if (file.lost_calls > 0) {
    profile.gaps.push_back({GapKind::unexplained, file.id, 0,
                            "indirect calls had too many targets to list; the counts of blocks are exact",
                            file.lost_calls});
  }
  if (file.was_shared) {
    profile.gaps.push_back(
        {GapKind::unexplained, file.id, 0,
         "a child made by _Fork or clone may have lost counts; build the code that made it with the plugin", 1});
  }
}

struct Target {
  Frame frame;  // has kNoModule if dlclose and dlopen put several functions at the same address
  std::string_view symbol;
};

std::map<u64, Target> targets_by_address(const LoadedRun& run) {
  std::map<u64, Target> targets;
  for (const auto& [path, file] : run.files) {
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
  Reader(Bytes bytes, const std::string& name) : in_(bytes, name), name_(name), is_in_use_(is_in_use(name)) {}

  Profile read() {
    while (!in_.at_end() && !(is_in_use_ && next_record_is_unfinished())) read_record();
    if (is_in_use_)
      profile_.gaps.push_back({GapKind::still_running, kNoModule, 0, name_ + " is still being written", 1});
    for (auto& [id, run] : runs_) {
      for (auto& [path, file] : run.files) add_module(profile_, path, file);
      add_indirect_calls(run);
      if (!run.processes.empty()) add_ending(id, run);
    }
    profile_.runs = runs_.size();
    profile_.commands.assign(commands_.begin(), commands_.end());
    normalize(profile_);
    return std::move(profile_);
  }

 private:
  bool next_record_is_unfinished() const {
    if (in_.remaining() < sizeof(RecordHeader)) return true;
    const auto header = ByteReader(in_).read<RecordHeader>();
    return in_.remaining() < counters_offset(header) + counters_size(header.counters);
  }

  void read_record() {
    const u64 start = in_.position();
    const auto header = in_.read<RecordHeader>();
    const bool is_version1 = header.magic == kRecordMagicOfVersion1;
    if (header.magic != kRecordMagic && !is_version1) fail_damaged(name_);
    if (header.lacks_records != 0) {
      profile_.gaps.push_back(
          {GapKind::unexplained, kNoModule, 0, "some counters could not be written to the file", 1});
    }
    LoadedRun& run = runs_[header.run];
    LoadedFile& file = run.files[std::string(to_text(in_.take(header.path_size)))];
    file.is_program = header.is_program != 0;
    if (header.command_size > 0) commands_.insert(split_command(to_text(in_.take(header.command_size))));
    const Bytes description = in_.take(header.description_size);
    if (hash64(description) != header.description_hash) fail_damaged(name_);

    LoadedUnit& unit = file.units[header.description_hash];
    unit.counted.unit = &described_unit(header.description_hash, description, is_version1);
    const CounterLayout layout = counter_layout(*unit.counted.unit);
    if (header.counters != layout.end || unit.counted.unit->is_version1 != is_version1) fail_damaged(name_);
    in_.seek(start + counters_offset(header));
    ByteReader words(in_.take(counters_size(layout.end)), name_);
    unit.counted.counters.resize(layout.addresses);
    for (u64& sum : unit.counted.counters) {
      const u64 count = checked(words.read<u64>());
      sum += count;
      run.total += count;
    }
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
    if (is_version1) return;
    if (run.processes.empty()) run.first_process = header.process;
    const auto ending = words.read<u64>();
    run.processes[header.process].ending |= ending;
    run.processes[header.process].has_open_record |= ending == 0;
  }

  // With %p in the output's name, a run is spread over several files. Each is a recording, named by its first process.
  // Counts only grow, so their total orders the copies that were taken of one file.
  void add_ending(u64 id, const LoadedRun& run) {
    const u64 ending = run.processes.at(run.first_process).ending;
    profile_.recordings.push_back(
        {.id = fmt::format("{:016x}{:08x}", id, run.first_process),
         .snapshot = run.total + 1,
         .exit = (ending & kHasExitStatus) != 0 ? std::to_string(ending & kExitStatusMask) : ""});
    if (is_in_use_) return;
    if (const u64 killed = run.killed_processes()) {
      profile_.gaps.push_back(
          {GapKind::cut_off, kNoModule, 0,
           "a process was killed, ended under running threads, or still ran when the file was copied", killed});
      return;
    }
    for (const auto& [path, file] : run.files) {
      if (std::ranges::all_of(file.units, [](const auto& entry) {
            return counts_are_balanced(*entry.second.counted.unit, entry.second.counted.counters);
          }))
        continue;
      profile_.gaps.push_back({GapKind::unexplained, file.id, 0,
                               "a child made by clone raced with its parent, or a signal handler did not return", 1});
    }
  }

  const Unit& described_unit(u64 hash, Bytes description, bool is_version1) {
    auto found = units_.find(hash);
    if (found == units_.end()) found = units_.emplace(hash, decode_unit(description, is_version1, name_)).first;
    return found->second;
  }

  u64 checked(u64 count) {
    // No program runs for long enough to reach this, and below it no later sum can wrap.
    constexpr u64 kMaxTotal = u64{1} << 62;
    if (count > kMaxTotal - total_) fail_damaged(name_);
    total_ += count;
    return count;
  }

  void add_indirect_calls(const LoadedRun& run) {
    const std::map<u64, Target> targets = targets_by_address(run);
    for (const auto& [path, file] : run.files) {
      for (const auto& [hash, unit] : file.units) {
        for (const auto& [key, count] : unit.calls) {
          const u64 site = key >> kAddressBits;
          if (site >= unit.counted.call_addresses.size()) fail_damaged(name_);
          const auto target = targets.find(key - (site << kAddressBits));
          const bool is_known = target != targets.end() && target->second.frame.module != kNoModule;
          const auto [module, address] = is_known ? target->second.frame : unknown_target();
          profile_.modules[file.id].edges.push_back(
              {unit.counted.call_addresses[site], address, count, module, EdgeKind::call, true});
        }
      }
    }
  }

  // Stands for all functions that were built without the plugin.
  Frame unknown_target() {
    if (unknown_module_ == kNoModule) {
      unknown_module_ = profile_.modules.size();
      profile_.modules.push_back({.path = "[no plugin]", .architecture = Architecture::llvm_ir});
    }
    return {unknown_module_, 0};
  }

  ByteReader in_;
  const std::string& name_;
  bool is_in_use_;
  ModuleId unknown_module_ = kNoModule;
  u64 total_ = 0;
  std::map<u64, Unit> units_;
  std::map<u64, LoadedRun> runs_;
  std::set<std::vector<std::string>> commands_;
  Profile profile_;
};

}  // namespace

bool is_counter_file(Bytes bytes) {
  const u64 magic = bytes.size() < sizeof magic ? 0 : ByteReader(bytes, "").read<u64>();
  return magic == kRecordMagic || magic == kRecordMagicOfVersion1;
}

Profile read_counter_file(Bytes bytes, const std::string& name) { return Reader(bytes, name).read(); }

}  // namespace tally::ir

// The files whose code the guest ran, and what each of them counted.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "binary/symbols/firmware_image.h"
#include "qemu/protocol/counters.h"

namespace tally::guest {

// Ids are kept from one snapshot to the next, and are the same for all processes.
class ModuleList {
 public:
  // Fails if the file cannot be read. An empty path stands for code of no file.
  ModuleId add(const std::string& path);
  // The --guest files are added first, and the last of them is the program.
  void add_guest_file(const std::string& path);
  size_t guest_files() const { return guest_files_; }
  const Module& program() const { return identity(program_); }
  size_t size() const { return entries_.size(); }

  // Null for code of no file.
  const Image* image(ModuleId id) const { return entries_[id].image ? &*entries_[id].image : nullptr; }
  // With no counts.
  const Module& identity(ModuleId id) const { return entries_[id].identity; }

 private:
  struct Entry {
    std::optional<Image> image;
    Module identity;
  };

  std::deque<Entry> entries_;
  std::map<std::string, ModuleId> ids_;
  size_t guest_files_ = 0;
  ModuleId program_ = 0;
};

// QEMU's blocks overlap, and end at page edges and timer deadlines. They are summed by instruction and cut anew, so
// that the profile does not depend on the version of QEMU or on its timing.
class ModuleCounts {
 public:
  void add_block(u64 address, std::span<const InstructionRow> instructions, u64 count);
  void add_edge(const Edge& edge, ModuleId own_id);
  void add_function(u64 address) { function_starts_.insert(address); }
  // Control has reached `address`: by a call or a trap, or else from the instruction at `from` in this module.
  void add_arrival(u64 address, std::optional<u64> from, u64 count);

  void fill(Module& module, ModuleId id, const Image* image) const;

 private:
  struct Counted {
    u64 count = 0;
    u64 fall_throughs = 0;
    bool branches = false;
  };
  struct Arrival {
    u64 address;
    std::optional<u64> from;
    u64 count;
  };

  std::map<u64, Function> list_functions(const Image* image) const;

  std::map<std::pair<u64, u8>, Counted> instructions_;  // by address and length, as code may be overwritten
  std::map<std::pair<u64, u64>, u64> fall_throughs_;    // between QEMU's blocks
  std::vector<Edge> edges_;
  std::vector<Arrival> arrivals_;
  std::set<u64> function_starts_;
};

}  // namespace tally::guest

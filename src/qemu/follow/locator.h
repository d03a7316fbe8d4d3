// Finds the file that a piece of running code comes from.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "binary/symbols/firmware_image.h"
#include "qemu/follow/counter_file.h"

namespace tally::guest {

struct Placement {
  const Image* image = nullptr;  // null for code of no file
  u32 index = 0;                 // in Counters::images
  u64 bias = 0;                  // the run-time address less the file's
};

// Code is a file's only if it has the file's bytes, so images may share addresses, and a wrong file is noticed.
class Locator {
 public:
  explicit Locator(CounterFile& file);

  // Firmware is looked for in the --guest files.
  Placement find_in_guests(u64 address, Bytes code);
  // A program's files are those that QEMU has mapped at `host_address`, shared libraries too.
  Placement find_in_mappings(u64 address, Bytes code, u64 host_address);
  void forget_mappings() { mappings_.clear(); }

  // Grows when a raw image is found.
  const std::vector<Placement>& placements() const { return placements_; }

 private:
  struct Mapping {
    u64 start;
    u64 offset;
    std::string path;
  };

  Placement open(const std::string& path);
  void place_raw(Placement raw, u64 origin);
  bool accept(const Placement& placement, u64 address, Bytes code);
  void read_mappings();

  CounterFile& file_;
  std::deque<Image> images_;
  std::map<std::string, Placement> by_path_;
  std::vector<Placement> placements_;
  std::vector<Placement> unplaced_;
  std::map<u64, Mapping> mappings_;  // by their end
};

}  // namespace tally::guest

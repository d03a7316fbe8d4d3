// The cache folder: files that are written once, found by name, and dropped when it grows too large.
//
//   rewritten/KEY   a rewritten file       known/FILE-IDENTITY  a link to the file's content hash
//   originals/HASH  the file as it was     known/KEY            a link to a sum
//   lock            byte locks for writers; the next free area
//
// A file appears by rename, so readers never see half of one. Whoever uses one holds a shared lock on it.
#pragma once

#include <functional>
#include <string>

#include "base/support/file.h"

namespace tally::cache {

struct Usage {
  u64 rewritten_files = 0;
  u64 bytes = 0;
};

class Store {
 public:
  // Makes the folder, and fails if programs cannot be written to it and run from it.
  Store();

  const std::string& folder() const { return folder_; }
  bool has_grown() const { return has_grown_; }
  std::string path_of(const std::string& key) const { return folder_ + "/rewritten/" + key; }

  // Without reading the file, if it has been seen before and has not changed since.
  std::string content_hash_of(int file, const std::string& name) const;
  void keep_original(const std::string& hash, Bytes bytes) const;

  // Closed if there is no such file.
  Descriptor find(const std::string& key) const;
  // Of several processes that want the same file, one runs `write` and the others wait for it.
  Descriptor find_or_write(const std::string& key, const std::function<void(OutputFile&)>& write);

  // A number that is kept from one recording to the next. Of two that add at the same moment, one may be lost.
  u64 add_to_sum(const std::string& key, u64 amount) const;

  // Hands out the numbers from `begin` to `end` in turn, to all recordings, and starts again when they run out.
  u32 take_range(u32 size, u32 begin, u32 end) const;

 private:
  Descriptor lock(u64 byte) const;

  std::string folder_;
  bool has_grown_ = false;
};

// $TALLY_CACHE_LIMIT, or 4 GiB.
u64 size_limit();
Usage measure(const std::string& folder);
// Drops the files that were used longest ago, until the rest fit. Files in use stay.
void trim(const std::string& folder, u64 limit);

}  // namespace tally::cache

// The cache folder: files that are written once, found by name, and dropped when it grows too large.
//
//   rewritten/KEY   a rewritten file
//   originals/HASH  the file as it was
//   known/NAME      a symbolic link that holds a few words: a file's content hash, the hash of a rewritten file, a sum
//   lock            byte locks for writers; the next free area
//
// A file appears by rename, so readers never see half of one. Whoever uses one holds a shared lock on it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/support/file.h"

namespace tally::cache {

struct Usage {
  u64 rewritten_files = 0;
  u64 bytes = 0;
};

class Store {
 public:
  // Makes the folder. Fails if programs cannot be written to it and run from it, or if another user could change it.
  Store();

  const std::string& folder() const { return folder_; }
  std::string path_of(const std::string& key) const { return folder_ + "/rewritten/" + key; }

  // Without reading the file, if it has been seen before and has not changed since.
  std::string content_hash_of(int file, const std::string& name) const;

  // These two give a closed descriptor if there is no such file. The second also does so for a damaged one.
  Descriptor find_original(const std::string& hash) const;
  Descriptor find(const std::string& key) const;

  // Stores `bytes` unless the cache has the file. Returns the cache's copy, or nothing if that does not have this hash.
  std::optional<MappedFile> keep_original(const std::string& hash, Bytes bytes) const;
  // Of several processes that want the same file, one writes it and the others wait for it.
  void write_if_missing(const std::string& key, const std::function<void(OutputFile&)>& write) const;
  void replace(const std::string& key, const std::function<void(OutputFile&)>& write) const;
  // Held while the result is open. It keeps work that nobody waits for to one process at a time.
  Descriptor lock_for_background_work() const { return lock(1); }

  // A few words that are kept from one recording to the next, as long as there is room. Empty if there are none.
  std::string recall(const std::string& name) const;
  void remember(const std::string& name, const std::string& words) const;

  // Hands out the numbers from `begin` to `end` in turn, to all recordings, and starts again when they run out.
  u32 take_range(u32 size, u32 begin, u32 end) const;

 private:
  Descriptor lock(u64 byte) const;
  Descriptor lock_for(const std::string& key) const;
  void write_and_seal(const std::string& key, const std::function<void(OutputFile&)>& write) const;

  std::string folder_;
};

// $TALLY_CACHE_LIMIT, or 4 GiB.
u64 size_limit();
Usage measure(const std::string& folder);
// Drops the files that were used longest ago, until the rest fit. Files in use stay.
void trim(const std::string& folder, u64 limit);

}  // namespace tally::cache

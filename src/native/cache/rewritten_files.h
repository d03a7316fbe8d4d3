// The rewritten files of one recording, from the cache or made for it.
#pragma once

#include <poll.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "binary/store/store.h"
#include "native/cache/rewriter_process.h"
#include "native/cache/tuning.h"

namespace tally::cache {

struct OriginalFile {
  std::string path;  // the real one
  u64 device = 0;
  u64 inode = 0;
  std::string content_hash;
  u32 wishes = 0;
  std::shared_ptr<Descriptor> file;  // null once the store has a copy
};

struct Rewritten {
  Descriptor file;  // opened anew; closed unless the outcome is `done`
  Outcome outcome;
};

class RewrittenFiles {
 public:
  // Unless `tuning` is never, files that were rewritten with earlier runs' counts are preferred.
  RewrittenFiles(Tuning tuning, std::vector<std::string> region_globs)
      : tuning_(tuning), region_globs_(std::move(region_globs)) {}

  OriginalFile identify(Descriptor file);
  Descriptor open_original(const OriginalFile& original) const { return store_.find_original(original.content_hash); }

  // Nothing while the file is being rewritten. Ask again after finish_work() has returned true.
  std::optional<Rewritten> get(const OriginalFile& original, const abi::Style& style, bool is_counted = true);
  void add_descriptors(std::vector<pollfd>& descriptors) const;
  bool finish_work();

  // Null for a module that was not handed out. Any thread may ask.
  std::shared_ptr<const abi::Graph> graph_of(const abi::ModuleKey& key) const;

  const abi::Descriptor* descriptor_of(const abi::ModuleKey& key) const;

  // Has the module rewritten again for later runs, if this one speaks for that.
  void tune(const abi::ModuleKey& key, std::span<const abi::BlockFrequency> run);
  // Keeps the cache within its limit.
  void tidy() const;

 private:
  struct Held {
    Task task;
    std::shared_ptr<MappedFile> file;  // the mapping also keeps the lock
    const abi::Descriptor* descriptor = nullptr;
  };
  struct Work {
    std::unique_ptr<RewriterProcess> process;
    std::string progress_line;
    std::chrono::steady_clock::time_point start;
  };

  Descriptor find(const Task& task);
  const Held* held(const abi::ModuleKey& key) const;

  Store store_;
  u64 size_limit_ = size_limit();
  Tuning tuning_;
  std::vector<std::string> region_globs_;
  bool has_grown_ = false;
  std::map<std::string, Work> work_;  // these two by key
  std::map<std::string, Outcome> outcomes_;
  std::map<std::string, MappedFile> originals_;  // by hash; the mappings keep their locks
  mutable std::mutex mutex_;
  std::map<u64, Held> held_;  // by inode
};

}  // namespace tally::cache

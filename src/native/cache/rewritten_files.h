// The rewritten files of one recording, from the cache or made for it.
#pragma once

#include <map>
#include <memory>

#include "binary/store/store.h"
#include "native/cache/tuning.h"
#include "native/rewrite/rewrite.h"

namespace tally::cache {

struct Rewritten {
  std::string path;     // in the cache; empty if the file cannot be rewritten
  std::string refusal;  // why not
};

class RewrittenFiles {
 public:
  // Unless `tuning` is never, files that were rewritten with earlier runs' counts are preferred.
  RewrittenFiles(rewrite::Style style, Tuning tuning)
      : style_(style), tuning_(style.is_plain ? Tuning::never : tuning) {}

  // `interpreter` is the rewritten loader, for a program that needs one. Fails only if the cache cannot be written.
  Rewritten get(int file, const std::string& name, const std::string& interpreter);
  // The program with its own code as it is, so that its libraries can still be counted.
  std::string with_interpreter(int file, const std::string& name, const std::string& interpreter);

  // Null for a module that was not handed out.
  std::shared_ptr<const abi::Graph> graph_of(const abi::ModuleKey& key) const;

  // Rewrites the module again for later runs, if this one speaks for that.
  void tune(const abi::ModuleKey& key, std::span<const abi::BlockHeat> run);
  // Lets go of the files, and keeps the cache within its limit.
  void close();

 private:
  struct Held {
    std::string key;
    std::string name;
    std::string content_hash;
    std::string interpreter;
    u32 tunings = 0;
    std::shared_ptr<MappedFile> file;  // the mapping also keeps the lock
    const abi::Descriptor* descriptor = nullptr;
  };

  std::string key_for(const std::string& hash, const std::string& interpreter, std::string_view kind) const;
  Descriptor write(const Held& entry, Bytes original, std::span<const abi::BlockHeat> heat, const std::string& key);
  const Held* find(const abi::ModuleKey& key) const;

  Store store_;
  u64 size_limit_ = size_limit();
  rewrite::Style style_;
  Tuning tuning_;
  std::map<std::string, Rewritten> known_;  // by key
  std::vector<Held> held_;
};

}  // namespace tally::cache

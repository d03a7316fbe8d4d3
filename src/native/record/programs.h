// Decides how each program and library of a recording runs: rewritten, or as it is, and why.
#pragma once

#include <set>

#include "native/abi/protocol.h"
#include "native/cache/rewritten_files.h"
#include "native/record/record.h"
#include "native/solve/profile_builder.h"

namespace tally::record {

struct Program {
  std::string name;  // the last part of the path that it was started by
  cache::OriginalFile file;
  std::optional<cache::OriginalFile> loader;
  u64 rewritten_inode = 0;
};

// What the kernel says of the process that asks.
struct Asker {
  explicit Asker(pid_t process);

  // A path that it has used, as the recorder would name it.
  std::string absolute(const std::string& path) const;

  pid_t pid;
  std::string root;  // empty unless it has changed its root folder
  uid_t user = ~uid_t{0};
  gid_t group = ~gid_t{0};
  pid_t tracer = 0;
};

struct Reply {
  abi::Answer answer{};
  std::vector<Descriptor> files;
};

template <size_t kSize>
void copy_text(std::string_view text, char (&to)[kSize]) {
  to[text.copy(to, kSize - 1)] = '\0';
}

class Programs {
 public:
  Programs(const Options& options, cache::RewrittenFiles& files);

  // These two give nothing while a file is being rewritten. `wishes` are those of the process so far.
  std::optional<Reply> prepare_program(Program& program, const std::string& path, u32 wishes, const Asker& asker,
                                       bool is_child);
  std::optional<Reply> prepare_library(const cache::OriginalFile& library, const std::string& path,
                                       const abi::Request& request, pid_t asker);
  void note_uncounted_process(const std::string& path, const std::string& reason, bool is_own_fault = false);
  // From now on, programs run as they are.
  void stop_counting_programs() { is_closing_ = true; }

  const solve::LeftOutFiles& left_out() const { return left_out_; }
  const solve::Gaps& gaps() const { return gaps_; }
  // Adds the links that each module was run or loaded by.
  void add_other_paths(Profile& profile) const;

 private:
  std::optional<cache::Rewritten> rewrite(const cache::OriginalFile& file, const std::string& path, u32 wishes);
  // Empty if nothing speaks against counting it.
  std::string obstacle(const Program& program, const Asker& asker) const;
  void leave_out(const cache::OriginalFile& file, const cache::Outcome& outcome);

  const Options& options_;
  cache::RewrittenFiles& files_;
  abi::Style style_;
  u32 own_wishes_;  // that every process has
  u32 heeded_wishes_;
  solve::LeftOutFiles left_out_;
  solve::Gaps gaps_;
  std::map<std::string, std::set<std::string>> other_paths_;  // by real path
  bool is_closing_ = false;
};

}  // namespace tally::record

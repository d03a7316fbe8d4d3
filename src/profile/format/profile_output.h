#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "profile/model/profile.h"

namespace tally {

// A profile shows what ran and can hold command lines, so a new one is its owner's alone.
constexpr int kProfileMode = 0600;

// Where a recording or a sum goes. Open it before the work starts, so that no run is wasted on an output that cannot be
// written.
class ProfileOutput {
 public:
  struct Options {
    // The command to be recorded. The output must not be its program, nor a file among its arguments.
    std::vector<std::string> command;
    // Whether write() will be called more than once, which a pipe cannot take.
    bool is_rewritten = false;
  };

  // Fails if `path` cannot be written, if its disk is full, or if it is a program. Waits for the reader of a FIFO.
  ProfileOutput(std::string path, const Options& options);
  explicit ProfileOutput(std::string path) : ProfileOutput(std::move(path), {}) {}

  const std::string& path() const { return path_; }

  // Replaces the file as a whole, each time. The profile must be normalized.
  void write(const Profile& profile);

 private:
  std::string path_;
  // Only a stream stays open. A draft of a file could be seen, or deleted, by the program that is being recorded.
  std::optional<OutputFile> stream_;
};

// The first bytes of a regular file, from which its kind can be told. Empty for anything else.
std::vector<u8> start_of_file(const std::string& path);

// Fails if `path` is an ELF file. A profile or a view written there is always a slip, such as `-o app` for `-- app`.
void refuse_to_replace_a_program(const std::string& path);

}  // namespace tally

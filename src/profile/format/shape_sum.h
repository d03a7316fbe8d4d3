// Sums binary profiles without decoding them. For each shape of a piece (see piece.h) it keeps the sum of that piece's
// numbers, so a file whose shapes are all known costs only the reading of its `counts` section.
#pragma once

#include <oneapi/tbb/mutex.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "profile/format/shape_table.h"

namespace tally::format {

class ShapeSum {
 public:
  // `emit` gets normalized profiles whose `runs` is 0. They hold the functions, blocks and edges of the files so far.
  explicit ShapeSum(std::function<void(Profile)> emit) : emit_(std::move(emit)) {}

  // Adds the file's functions, blocks and edges, times `weight`, and returns the rest of its profile, normalized but
  // not yet weighted. Returns nothing for a file that must be decoded in full. A file that fails adds nothing. Safe
  // from several threads, if `emit` is.
  std::optional<Profile> add(Bytes bytes, const std::string& name, u64 weight);

  // Emits all that was added. It also happens by itself, before a count could overflow or memory grow large.
  void flush();

 private:
  class Input;
  // All that is summed between two flushes.
  struct Batch {
    std::map<std::string, std::shared_ptr<ProgramShapes>> programs;  // by the identities of their modules
    u64 largest_sum = 0;
    size_t memory = 0;
  };

  void look_up(Input& input);
  // Returns the batch that had to end first, or an empty one.
  Batch commit(Input& input, u64 weight, u64 largest_count);
  void emit(const Batch& batch) const;

  std::function<void(Profile)> emit_;
  tbb::mutex mutex_;  // held for microseconds, so it spins before it sleeps
  Batch batch_;
  size_t largest_file_ = 0;
};

}  // namespace tally::format

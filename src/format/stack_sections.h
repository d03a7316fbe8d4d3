// The nodes of all threads form one sequence, cut into sections of a fixed length that are coded in parallel.
#pragma once

#include <optional>
#include <vector>

#include "format/container.h"
#include "profile/frame_index.h"

namespace tally::format {

class StackPieces {
 public:
  explicit StackPieces(const Profile& profile);

  size_t size() const { return pieces_.size(); }
  PackedSection pack(const Profile& profile, size_t piece) const;

  // Each thread must have its number of nodes already. Once all pieces are read, call link_parents().
  void read(const Container& file, const Container::Section& section, size_t piece, Profile& profile) const;

 private:
  struct Slice {
    size_t thread = 0;
    size_t first = 0;
    size_t last = 0;
  };

  std::vector<std::vector<Slice>> pieces_;
  std::optional<FrameIndex> functions_;
};

void link_parents(Thread& thread, std::string_view name);

}  // namespace tally::format

// The nodes of all threads form one sequence, cut into sections of a fixed length that are coded in parallel.
#pragma once

#include <optional>
#include <vector>

#include "profile/format/container.h"
#include "profile/model/frame_index.h"

namespace tally::format {

class StackParts {
 public:
  explicit StackParts(const Profile& profile);

  size_t size() const { return parts_.size(); }
  PackedSection pack(const Profile& profile, size_t part) const;

  // Each thread must have its number of nodes already. Once all parts are read, call link_parents().
  void read(const Container& file, const Container::Section& section, size_t part, Profile& profile) const;

 private:
  struct Slice {
    size_t thread = 0;
    size_t first = 0;
    size_t last = 0;
  };

  std::vector<std::vector<Slice>> parts_;
  std::optional<FrameIndex> functions_;
};

void link_parents(Thread& thread, std::string_view name);

}  // namespace tally::format

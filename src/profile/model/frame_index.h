#pragma once

#include <vector>

#include "base/support/id_table.h"
#include "profile/model/profile.h"

namespace tally {

// Dense ids for frames. The functions of a profile come first, module after module; intern() adds any others.
class FrameIndex {
 public:
  static constexpr u32 kAbsent = IdTable::kAbsent;

  FrameIndex() = default;
  explicit FrameIndex(const Profile& profile) {
    for (ModuleId id = 0; id < profile.modules.size(); id++) {
      for (const Function& function : profile.modules[id].functions) intern({id, function.address});
    }
  }

  u32 find(Frame frame) const {
    return index_.find(hash_pair(frame.module, frame.address), [&](u32 id) { return frames_[id] == frame; });
  }

  u32 intern(Frame frame) {
    const auto next = static_cast<u32>(frames_.size());
    const auto matches = [&](u32 id) { return frames_[id] == frame; };
    const u32 id = index_.find_or_add(hash_pair(frame.module, frame.address), next, matches);
    if (id == next) frames_.push_back(frame);
    return id;
  }

  size_t size() const { return frames_.size(); }
  Frame operator[](u32 id) const { return frames_[id]; }

 private:
  std::vector<Frame> frames_;
  IdTable index_;
};

}  // namespace tally

#include "profile/model/recordings.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/model/query.h"

namespace tally {

std::string new_run_id() {
  std::array<u8, 12> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) fail_with_errno("cannot get random bytes");
  return to_hex(bytes);
}

std::string exit_text(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return std::to_string(WEXITSTATUS(wait_status));
  const char* name = sigabbrev_np(WTERMSIG(wait_status));
  return "SIG" + (name != nullptr ? name : std::to_string(WTERMSIG(wait_status)));
}

bool overlap(const Run& a, const Run& b) {
  return a.id == b.id && a != b && (a.since == b.since || (a.since < b.snapshot && b.since < a.snapshot));
}

void mark_old_stacks(Profile& profile) {
  if (has_stacks(profile)) profile.gaps.push_back({.kind = GapKind::old_stacks, .count = profile.runs});
}

}  // namespace tally

#include "native/solve/raw_profile.h"

#include "base/support/error.h"
#include "native/solve/summation.h"
#include "native/solve/version1.h"
#include "profile/model/normalize.h"

namespace tally::solve {
namespace {

constexpr StackLimits kLimits{.max_depth = 1024};

Profile read_current_version(const CounterSource& source, bool is_being_written) {
  const auto header = source.read<abi::FileHeader>(0);
  const std::vector<u32> pages = list_processes(source);
  if (pages.empty() || source.size() < header.capacity * abi::kPageSize) fail_damaged(source.name());
  Summation summation({}, kLimits);
  for (const u32 page : pages) summation.add_process({source, page, page}, is_being_written);
  summation.gaps().add(GapKind::still_running, "the file was still being written", is_being_written ? 1 : 0);
  Profile profile = std::move(summation).finish({}).profile;
  const ProcessView process(source, pages[0]);
  if (!process.command.empty()) profile.commands = {process.command};
  // What a running process has counted so far is a part of what it will have counted in the end.
  profile.recordings = {{fmt::format("{:016x}{:016x}", process.record.id[0], process.record.id[1]),
                         is_being_written ? 1U : 2U, 0, profile.processes.empty() ? "" : profile.processes[0].exit}};
  return profile;
}

}  // namespace

bool is_raw_profile(Bytes bytes) { return to_text(bytes).starts_with("TALLYRAW"); }

Profile read_raw_profile(Bytes bytes, const std::string& name, bool is_being_written) {
  const CounterSource source(bytes, name);
  const u32 version = source.read<abi::FileHeader>(0).version;
  if (version != 1 && version != TALLY_ABI_VERSION) fail("{} was written by a newer tally; upgrade to read it", name);
  Profile profile = version == 1 ? read_version1(source, kLimits) : read_current_version(source, is_being_written);
  normalize(profile);
  return profile;
}

}  // namespace tally::solve

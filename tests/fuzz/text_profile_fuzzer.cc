#include "base/support/error.h"
#include "profile/analysis/stacks.h"
#include "profile/format/text.h"
#include "profile_checks.h"

using namespace tally;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  Profile profile;
  try {
    profile = parse_profile(to_text({data, size}), "input");
  } catch (const Error&) {
    return 0;
  }
  check_accepted_profile(std::move(profile));
  return 0;
}

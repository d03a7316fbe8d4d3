#include "qemu/record/image_check.h"

#include <unistd.h>

#include <algorithm>

#include "base/support/error.h"
#include "profile/model/enum_names.h"

namespace tally::guest {
namespace {

// Code that patches itself changes a few places. Another build changes many.
constexpr u64 kMatchingPerDiffering = 8;
// While the guest runs, a verdict waits for this many bytes.
constexpr u64 kEnoughEvidence = 64;

struct Evidence {
  u64 matching = 0;
  u64 differing = 0;
  u64 first_difference = 0;
};

// A program may be a copy of the --guest file under another name.
Evidence evidence_for(Counters& counters, const Image& image) {
  Evidence evidence;
  for (const ImageRow& row : counters.images.used()) {
    if (row.path == image.path()) {
      evidence = {evidence.matching + row.matching, row.differing, row.first_difference};
    } else if (row.matching > 0 && counters.status.is_user_mode && access(row.path, R_OK) == 0) {
      if (to_text(MappedFile(row.path).bytes()) == to_text(image.file_bytes())) evidence.matching += row.matching;
    }
  }
  return evidence;
}

}  // namespace

void check_images(Counters& counters, const ModuleList& modules, bool has_ended) {
  if (counters.blocks.size == 0) return;
  u64 matching = 0;
  for (ModuleId id = 0; id < modules.guest_files(); id++) {
    const Image& image = *modules.image(id);
    if (!image.may_run_on(counters.status.architecture)) {
      fail("{} is not code for the {} CPU that QEMU runs; give --guest the file that QEMU loads", image.path(),
           word_for(counters.status.architecture));
    }
    if (counters.status.is_user_mode && !has_ended) continue;
    const Evidence evidence = evidence_for(counters, image);
    matching += evidence.matching;
    if (evidence.differing * kMatchingPerDiffering > evidence.matching &&
        (has_ended || evidence.differing >= kEnoughEvidence)) {
      fail("{} does not match the code that QEMU runs at {:#x}; give --guest each file that QEMU loads", image.path(),
           evidence.first_difference);
    }
  }
  if (has_ended && matching == 0) {
    fail("{} does not match any code that QEMU ran; give --guest the file that QEMU loads{}", modules.image(0)->path(),
         counters.status.is_user_mode ? "" : ", as FILE@ADDRESS if it was moved");
  }
}

bool has_any_image_run(Counters& counters) {
  return std::ranges::any_of(counters.images.used(), [](const ImageRow& row) { return row.matching > 0; });
}

void warn_of_unused_images(Counters& counters, const ModuleList& modules) {
  for (ModuleId id = 0; id < modules.guest_files(); id++) {
    const Image& image = *modules.image(id);
    const Evidence evidence = evidence_for(counters, image);
    if (evidence.matching == 0) warn("none of the code in {} ran", image.path());
    if (evidence.matching == 0 || evidence.differing == 0) continue;
    warn("{} does not match some code that ran, first at {:#x}; that code is counted in [guest]", image.path(),
         evidence.first_difference);
  }
}

}  // namespace tally::guest

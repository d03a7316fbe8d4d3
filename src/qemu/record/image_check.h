// Whether the --guest files are the code that QEMU runs.
#pragma once

#include "qemu/record/modules.h"

namespace tally::guest {

// Fails as soon as it is clear that a file is the wrong one.
void check_images(Counters& counters, const ModuleList& modules, bool has_ended);

bool has_any_image_run(Counters& counters);

// Names the files that were only partly the code that ran, or that never ran.
void warn_of_unused_images(Counters& counters, const ModuleList& modules);

}  // namespace tally::guest

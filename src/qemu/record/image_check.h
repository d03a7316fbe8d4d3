// Whether the --guest files are the code that QEMU runs.
#pragma once

#include "qemu/record/modules.h"

namespace tally::guest {

// Fails as soon as it is clear that a file is the wrong one. The first `count` modules are the --guest files.
void check_images(Ledger& ledger, const ModuleList& modules, size_t count, bool has_ended);

bool has_any_image_run(Ledger& ledger);

// Names the files that were only partly the code that ran, or that never ran.
void warn_of_unused_images(Ledger& ledger, const ModuleList& modules, size_t count);

}  // namespace tally::guest

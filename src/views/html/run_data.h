#pragma once

#include "views/html/side.h"

namespace tally::html {

// What the page knows of one profile in every part and metric: its commands, metrics, modules and functions.
// page/data.js reads it. Call it once the code of the whole run has been collected.
Json run_data(Side& side, const Options& options);

}  // namespace tally::html

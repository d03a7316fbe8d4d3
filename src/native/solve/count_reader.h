// Adds a window's counters and sites to the readings.
#pragma once

#include "native/solve/catalog.h"
#include "native/solve/readings.h"
#include "native/solve/window_view.h"

namespace tally::solve {

struct SiteList {
  u32 last_used = 0;                   // an abi::UsedSite
  u32 interruptions = 0;               // the site that is no module's
  bool stale_keys_are_offsets = true;  // else they keep their address, as in version 1
};

void read_counts(const WindowCopy& window, const SiteList& sites, const ProcessModules& modules, Catalog& catalog,
                 Readings& readings);

}  // namespace tally::solve

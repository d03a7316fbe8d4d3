#pragma once

#include <cstdlib>
#include <string>

#include "profile/analysis/functions.h"
#include "profile/analysis/select.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/format/binary.h"
#include "profile/format/text.h"
#include "profile/model/fold.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/subtract.h"

namespace tally {

// Whatever a reader accepts must survive both forms, a sum, a difference, folding and the analyses. An Error from here
// is a finding.
inline void check_accepted_profile(Profile profile) {
  if (decode_profile(encode_profile(profile), "binary") != profile) std::abort();

  // The events of a timeline are checked only when they are read.
  drop_timeline(profile);
  std::string text;
  dump_profile(profile, [&](std::string_view line) { text += line; });
  if (parse_profile(text, "text") != profile) std::abort();

  const Profile once = profile;
  add_profile(profile, once);
  fold_stacks(profile, {.max_depth = 3, .max_nodes = 4});
  normalize(profile);
  for (const Gap& gap : profile.gaps) describe(profile, gap);
  for (const Metric& metric : metrics_of(profile)) {
    for (const Module& module : profile.modules) address_values(module, metric.name);
    function_totals(profile, metric.name);
    call_arcs(profile, metric.name);
    region_values(profile, metric.name);
  }
  edge_arcs(profile);
  subtract_profile(profile, once);

  profile = once;
  if (!profile.regions.empty()) select_regions(profile, {profile.regions.front().name});
  if (has_stacks(profile)) select_threads(profile, {profile.threads.front().name});
  if (has_stacks(profile)) focus_on(profile, FunctionFilter(profile.modules, {"*e*"}), kInstructions);
  if (decode_profile(encode_profile(profile), "part") != profile) std::abort();
}

}  // namespace tally

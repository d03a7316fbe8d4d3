#pragma once

#include <cstdlib>
#include <string>

#include "profile/analysis/counts.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/stacks.h"
#include "profile/format/binary.h"
#include "profile/format/text.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"

namespace tally {

// Whatever a reader accepts must survive both forms, a sum and the analyses. An Error from here is a finding.
inline void check_accepted_profile(Profile profile) {
  if (decode_profile(encode_profile(profile), "binary") != profile) std::abort();

  // The events of a timeline are checked only when they are read.
  drop_timeline(profile);
  std::string text;
  dump_profile(profile, [&](std::string_view line) { text += line; });
  if (parse_profile(text, "text") != profile) std::abort();

  add_profile(profile, profile);
  for (const Module& module : profile.modules) instruction_counts(module);
  for (const Gap& gap : profile.gaps) describe(profile, gap);
  function_totals(profile);
  call_arcs(profile);
  edge_arcs(profile);
}

}  // namespace tally

// The parts of a run that the page lets one choose: each thread, each process and each region.
//
// The page cannot work out a part's figures by itself, because it holds only the heaviest stacks. So each part is cut
// out here, as `--thread` and `--region` would do it, and its figures are written beside those of the whole.
#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"
#include "views/html/json.h"

namespace tally::html {

struct Part {
  std::string kind;             // "thread", "process" or "region"
  std::string label;            // unique within the kind
  Json fields;                  // by which the page finds the part's rows in the tables of `tally report`
  std::vector<size_t> threads;  // of a thread or a process
  u64 weight = 0;

  bool is_region() const { return kind == "region"; }
};

// The heaviest of each kind, by `metric`. Two runs have different ids, so to compare them, `by_name` makes one part of
// all threads or processes that have the same name.
std::vector<Part> list_parts(const Profile& profile, std::string_view metric, bool by_name,
                             std::vector<std::string>& left_out);

// A normalized profile of what ran in the part.
Profile cut_out(const Profile& profile, const Part& part);

}  // namespace tally::html

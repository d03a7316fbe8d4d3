// Sums of metrics that are peaks. Two runs whose heaps peaked at 5 MB and 8 MB did not peak at 13 MB, so their sum
// keeps the values of the second run and drops those of the first.
#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

// Before a sum: gives the peaks of one side other names, so that the two sides' values stay apart. Returns their real
// names.
std::vector<std::string> set_peaks_apart(Profile& other);

// After the sum: keeps the side with the greater total of each. A tie goes by the values themselves, which only now can
// be compared place by place, so the order of the inputs never matters.
void keep_greater_peaks(Profile& sum, const std::vector<std::string>& peaks);

}  // namespace tally

#pragma once

#include "views/exports/request.h"

namespace tally::exports {

void write_callgrind(const Request& request);
void write_lcov(const Request& request);
void write_pprof(const Request& request);

}  // namespace tally::exports

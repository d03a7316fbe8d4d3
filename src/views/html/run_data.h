#pragma once

#include <string>

#include "views/html/code_collector.h"
#include "views/html/function_list.h"

namespace tally::html {

// What the page knows of one profile in every part and metric: its commands, metrics, modules and functions.
// page/data.js reads it. Call it once `code` has collected the whole run.
Json run_data(const std::string& file, const FunctionList& functions, CodeCollector& code, const Options& options);

}  // namespace tally::html

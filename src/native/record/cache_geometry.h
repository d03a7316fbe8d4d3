// The shapes of the modelled caches, as the command line gives them.
#pragma once

#include <string>

#include "native/record/record.h"

namespace tally::record {

// Each is SIZE,WAYS,LINE in bytes, or empty for the default. That is fixed, so that results repeat on any machine.
struct CacheShapes {
  std::string fetch;
  std::string data;
  std::string last;
};

// Turns the cache model on. Fails on a shape that makes no sense.
void use_cache_model(const CacheShapes& shapes, Options& options);

}  // namespace tally::record

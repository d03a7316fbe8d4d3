#include "binary/store/cache_folder.h"

#include <cstdlib>

#include "base/support/error.h"

namespace tally {

std::string cache_folder() {
  struct Place {
    const char* variable;
    const char* suffix;
  };
  for (const Place place : {Place{"TALLY_CACHE", ""}, {"XDG_CACHE_HOME", "/tally"}, {"HOME", "/.cache/tally"}}) {
    const char* value = std::getenv(place.variable);
    if (value != nullptr && *value != '\0') return value + std::string(place.suffix);
  }
  fail("there is no folder for the cache; set TALLY_CACHE or HOME");
}

std::string cached_original(const std::string& content_hash) { return cache_folder() + "/originals/" + content_hash; }

}  // namespace tally

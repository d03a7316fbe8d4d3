#include "binary/store/cache_folder.h"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

#include "base/support/temporary.h"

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
  if (const passwd* account = getpwuid(geteuid());
      account != nullptr && account->pw_dir[0] == '/' && access(account->pw_dir, W_OK) == 0) {
    return account->pw_dir + std::string("/.cache/tally");
  }
  // A service's account often has no home. The store refuses this folder if somebody else has made it.
  return fmt::format("{}/tally-cache-{}", temporary_root(), geteuid());
}

std::string cached_original(const std::string& content_hash) { return cache_folder() + "/originals/" + content_hash; }

}  // namespace tally

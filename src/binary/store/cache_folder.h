#pragma once

#include <string>

namespace tally {

// $TALLY_CACHE, else $XDG_CACHE_HOME/tally, else ~/.cache/tally. It may not exist yet.
std::string cache_folder();

// Where the cache keeps an untouched copy of a recorded file.
std::string cached_original(const std::string& content_hash);

}  // namespace tally

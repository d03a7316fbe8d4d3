#include "native/record/cache_geometry.h"

#include <bit>
#include <sstream>

#include "base/support/error.h"

namespace tally::record {
namespace {

abi::CacheGeometry parse(const char* option, const std::string& text, u64 max_lines) {
  constexpr u64 kMaxWays = 1024;
  u64 size = 0;
  u64 ways = 0;
  u64 line = 0;
  char commas[2] = {};
  std::istringstream words(text + '\n');
  if (!(words >> size >> commas[0] >> ways >> commas[1] >> line >> std::ws).eof() || words.fail() || commas[0] != ',' ||
      commas[1] != ',') {
    fail("{} takes a size, a number of ways and a line size, such as 32768,8,64, not '{}'", option, text);
  }
  if (!std::has_single_bit(line) || line < 16 || line > 4096) {
    fail("{} {}: a line's size must be a power of two from 16 to 4096", option, text);
  }
  if (ways == 0 || ways > kMaxWays) fail("{} {}: a cache has from 1 to {} ways", option, text, kMaxWays);
  if (size % (ways * line) != 0 || !std::has_single_bit(size / (ways * line))) {
    fail("{} {}: the number of sets, which is the size over ways times line size, must be a power of two", option,
         text);
  }
  if (size / line > max_lines) fail("{} {}: tally can model at most {} lines in that cache", option, text, max_lines);
  return {static_cast<u32>(size / (ways * line)), static_cast<u32>(ways), static_cast<u32>(line)};
}

}  // namespace

void use_cache_model(const CacheShapes& shapes, Options& options) {
  constexpr const char* kFirstLevel = "32768,8,64";
  constexpr u64 kMaxLastLevelLines = 1 << 24;
  options.fetch_cache =
      parse("--I1", shapes.fetch.empty() ? kFirstLevel : shapes.fetch, abi::FirstLevelCache::kMaxLines);
  options.data_cache = parse("--D1", shapes.data.empty() ? kFirstLevel : shapes.data, abi::FirstLevelCache::kMaxLines);
  options.last_cache = parse("--LL", shapes.last.empty() ? "8388608,16,64" : shapes.last, kMaxLastLevelLines);
}

}  // namespace tally::record

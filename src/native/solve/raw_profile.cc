#include "native/solve/raw_profile.h"

#include "base/support/compress.h"
#include "base/support/error.h"
#include "base/support/hash.h"
#include "native/solve/collector.h"
#include "native/solve/graph_check.h"
#include "profile/model/fold.h"
#include "profile/model/normalize.h"
#include "profile/model/recordings.h"

namespace tally::solve {
namespace {

constexpr u64 kMaxGraphSize = u64{2} << 30;
constexpr u64 kMaxCompression = 256;
constexpr u64 kMaxDepth = 1024;

}  // namespace

std::shared_ptr<const abi::Graph> unpack_graph(const RegionView& region, const abi::Instance& instance) {
  if (instance.graph_granule == 0) return nullptr;
  const Bytes packed = region.bytes(u64{instance.graph_granule} * TALLY_GRANULE, instance.graph_size);
  const auto bytes = std::make_shared<std::vector<u8>>(
      decompress(packed, std::min(kMaxGraphSize, kMaxCompression * packed.size()), region.name()));
  if (hash64(*bytes) != instance.key.words[0] || !is_sound_graph(*bytes)) fail_damaged(region.name());
  return {bytes, reinterpret_cast<const abi::Graph*>(bytes->data())};
}

bool is_raw_profile(Bytes bytes) { return to_text(bytes).starts_with("TALLYRAW"); }

Profile read_raw_profile(Bytes bytes, const std::string& name) {
  const RegionView region(bytes, name);
  const abi::Region& header = region.header();
  if (header.version != TALLY_ABI_VERSION) fail("{} was written by a newer tally; upgrade to read it", name);
  const std::vector<u32> ledgers = region.ledgers();
  if (ledgers.size() != 1 || bytes.size() != u64{header.capacity} * TALLY_GRANULE) fail_damaged(name);
  Collector collector([&](const abi::Instance& instance) { return unpack_graph(region, instance); }, abi::kMaxNodes);
  collector.add_process(region, ledgers[0], false);
  Profile profile = std::move(collector).finish();
  fold_stacks(profile, {.max_depth = kMaxDepth});
  mark_old_stacks(profile);
  normalize(profile);
  return profile;
}

}  // namespace tally::solve

#include "base/support/parallel.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/support/error.h"

namespace tally {

size_t thread_count() {
  constexpr size_t kMaxThreads = 1024;
  const char* setting = std::getenv("TALLY_THREADS");
  if (setting == nullptr || *setting == '\0') return tbb::info::default_concurrency();
  const std::string_view text = setting;
  size_t count = 0;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count == 0 || count > kMaxThreads) {
    fail("TALLY_THREADS is '{}'; set it to a number from 1 to {}", text, kMaxThreads);
  }
  return count;
}

void parallel_for(size_t count, const std::function<void(size_t)>& body) {
  if (count <= 1) {
    if (count == 1) body(0);
    return;
  }
  static const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, thread_count());
  static tbb::task_arena workers(static_cast<int>(thread_count()));
  workers.execute([&] { tbb::this_task_arena::isolate([&] { tbb::parallel_for(size_t{0}, count, body); }); });
}

}  // namespace tally

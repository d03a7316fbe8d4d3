#include "native/record/hold.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/support/error.h"

namespace tally::record {
namespace {

abi::Window& header_of(const std::unique_ptr<SharedPages>& page) { return page->at<abi::Window>(TALLY_WINDOW_HEADER); }

void set_held(abi::Window& header, bool is_held) {
  for (u32 number = 0; number < std::size(header.hooks_after); number++) {
    is_held ? __atomic_fetch_or(&header.hooks_after[number], abi::Window::kHold, __ATOMIC_SEQ_CST)
            : __atomic_fetch_and(&header.hooks_after[number], ~abi::Window::kHold, __ATOMIC_SEQ_CST);
  }
}

}  // namespace

Hold::Hold(const std::vector<std::shared_ptr<CounterFile>>& files) {
  for (const std::shared_ptr<CounterFile>& file : files) {
    try {
      for (const solve::ProcessPlace& place : file->processes()) {
        for (const auto& [number, extents] : solve::ProcessView(place.source, place.page).windows) {
          std::unique_ptr<SharedPages> page = file->map_page(solve::WindowView(place.source, extents).file_offset(0));
          if (header_of(page).syscall == abi::kNotRunning) continue;
          set_held(header_of(page), true);
          windows_.push_back(std::move(page));
        }
      }
    } catch (const Error&) {
      // The process has scribbled on its file, which its profile will say.
      continue;
    }
  }
  constexpr auto kPatience = std::chrono::milliseconds(50);
  const auto is_running = [](const auto& page) {
    return __atomic_load_n(&header_of(page).syscall, __ATOMIC_ACQUIRE) == 0;
  };
  for (const auto end = std::chrono::steady_clock::now() + kPatience; !windows_.empty();) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    if (std::ranges::none_of(windows_, is_running) || std::chrono::steady_clock::now() > end) break;
  }
}

Hold::~Hold() {
  for (const std::unique_ptr<SharedPages>& page : windows_) set_held(header_of(page), false);
}

}  // namespace tally::record

#pragma once

#include <chrono>
#include <mutex>

namespace tally::format {

// A mutex that is held for microseconds. Going to sleep and waking up takes longer, so a thread first keeps trying.
class BriefMutex {
 public:
  void lock() {
    if (mutex_.try_lock()) return;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (std::chrono::steady_clock::now() < deadline) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace tally::format

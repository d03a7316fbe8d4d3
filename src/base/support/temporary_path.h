#pragma once

#include <atomic>
#include <string>

namespace tally {

// Owns a file or folder, and removes it with all that it holds. That also happens when SIGINT, SIGTERM, SIGHUP, SIGQUIT
// or SIGPIPE ends tally, unless other code has taken over that signal.
class TemporaryPath {
 public:
  explicit TemporaryPath(std::string path);
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;
  ~TemporaryPath();

  const std::string& get() const { return path_; }

  // For code that ends the process without unwinding. Safe in a signal handler.
  static void remove_all();

 private:
  std::string path_;
  std::atomic<TemporaryPath*> next_ = nullptr;
  int owner_;  // a forked child must leave its parent's files alone
};

}  // namespace tally

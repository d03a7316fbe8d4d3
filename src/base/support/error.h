#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tally {

// A failure to tell the user about, in one line that names the cause and the way out. Only `main` exits.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, int exit_status = 0)
      : std::runtime_error(message), exit_status_(exit_status) {}

  // Zero leaves the choice to the command.
  int exit_status() const { return exit_status_; }

 private:
  int exit_status_;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

// Throws "`what`: <the text of errno>".
[[noreturn]] void fail_with_errno(const std::string& what);

// Output on stderr is lost if nobody reads it, and that is never an error: `record` must still exit as its program did.
void write_to_stderr(const std::string& text);

// Prints "tally: `message`" on stderr, with control characters escaped.
void tell_user(const std::string& message);

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  tell_user("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tally

#include "base/support/error.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/support/text.h"

namespace tally {

void fail_with_errno(const std::string& what) { fail("{}: {}", what, std::strerror(errno)); }

void write_to_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

void tell_user(const std::string& message) { write_to_stderr("tally: " + printable(message) + "\n"); }

}  // namespace tally

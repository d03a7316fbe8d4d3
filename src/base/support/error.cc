#include "base/support/error.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/support/text.h"

namespace tally {

void fail_with_errno(const std::string& what) { fail("{}: {}", what, std::strerror(errno)); }

void tell_user(const std::string& message) { std::fputs(("tally: " + printable(message) + "\n").c_str(), stderr); }

}  // namespace tally

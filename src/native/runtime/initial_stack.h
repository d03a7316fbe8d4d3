// What the kernel put on a process's first stack: its arguments, its environment and the auxiliary vector.
#pragma once

#include <linux/auxvec.h>

#include "native/runtime/system.h"

namespace tally::runtime {

class InitialStack {
 public:
  explicit InitialStack(u64* words) : words_(words) {}

  // Code that is entered before the entry point does not know where that stack is, but the kernel does.
  static u64* ask_kernel() {
    constexpr int kFieldsAfterName = 26;
    char status[1024];
    read_text("/proc/self/stat", status, sizeof status);
    const char* next = status + length_of(status);
    while (next > status && *next != ')') next--;
    for (int spaces = 0; *next != '\0' && spaces < kFieldsAfterName; next++) spaces += *next == ' ' ? 1 : 0;
    const u64 address = parse_number(next, 10);
    return is_readable(address, sizeof(u64)) ? at<u64>(address) : nullptr;
  }

  const char* const* arguments() const { return words_ != nullptr ? at<char*>(word(words_ + 1)) : nullptr; }
  u64 argument_count() const { return words_ != nullptr ? words_[0] : 0; }
  const char* const* environment() const { return words_ != nullptr ? arguments() + argument_count() + 1 : nullptr; }

  const char* variable(const char* name_and_equals) const {
    for (const char* const* entry = environment(); entry != nullptr && *entry != nullptr; entry++) {
      if (const char* value = after_prefix(*entry, name_and_equals)) return value;
    }
    return nullptr;
  }

  u64 auxiliary(u64 type) const { return find(type) != nullptr ? *find(type) : 0; }

  void set_auxiliary(u64 type, u64 value) const {
    if (find(type) != nullptr) *find(type) = value;
  }

 private:
  u64* find(u64 type) const {
    u64* entry = at<u64>(word(environment()));
    if (entry == nullptr) return nullptr;
    while (*entry != 0) entry++;
    // unsetenv() leaves more than one null.
    while (*entry == 0) entry++;
    for (; entry[0] != AT_NULL; entry += 2) {
      if (entry[0] == type) return entry + 1;
    }
    return nullptr;
  }

  u64* words_;
};

}  // namespace tally::runtime

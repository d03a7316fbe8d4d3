// The runtime's own C library. It cannot use the program's, which may be missing, replaced or in mid-call.
#pragma once

#include <asm/unistd.h>

#include <cstddef>

#include "base/support/integers.h"

namespace tally::runtime {

constexpr u64 kPage = 4096;
constexpr u64 kSyscallSize = 2;  // of the instruction

// Negative results are errors, as the kernel gives them.
inline i64 raw_syscall(i64 number, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f) {
  register u64 r10 asm("r10") = d;
  register u64 r8 asm("r8") = e;
  register u64 r9 asm("r9") = f;
  asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

template <typename T>
u64 word(T* pointer) {
  return reinterpret_cast<u64>(pointer);
}
inline u64 word(u64 value) { return value; }

template <typename A = u64, typename B = u64, typename C = u64, typename D = u64, typename E = u64, typename F = u64>
i64 sys(i64 number, A a = 0, B b = 0, C c = 0, D d = 0, E e = 0, F f = 0) {
  return raw_syscall(number, word(a), word(b), word(c), word(d), word(e), word(f));
}

template <typename T>
T* at(u64 address) {
  return reinterpret_cast<T*>(address);
}

// Zeroed private memory that costs nothing until it is touched; null on failure.
void* map_private(u64 size, u64 address = 0, int extra_flags = 0);
bool is_readable(u64 address, u64 size);
bool is_readable_path(const char* text);
// Returns the mask as it was.
u64 set_signal_mask(u64 mask);

size_t length_of(const char* text);
bool equals(const char* a, const char* b);
// What follows `prefix` in `text`, or null.
const char* after_prefix(const char* text, const char* prefix);
const char* last_component(const char* path);
// Reads digits, and moves `text` past them.
u64 parse_number(const char*& text, u32 base);

// Text in a buffer of fixed size, cut short if it does not fit.
class TextBuilder {
 public:
  template <size_t kSize>
  explicit TextBuilder(char (&buffer)[kSize]) : at_(buffer), last_(buffer + kSize - 1) {
    *at_ = '\0';
  }

  TextBuilder& add(const char* text, size_t length = ~size_t{0});
  TextBuilder& add(u64 number);

 private:
  char* at_;
  char* last_;
};

// The start of a small file, as text; empty if it cannot be read.
void read_text(const char* path, char* buffer, size_t size);

void tell_user(const char* message, const char* subject = "");
// Says so, and ends the process with tally's own exit status.
[[noreturn]] void die(const char* message, const char* subject = "");

}  // namespace tally::runtime

extern "C" {
void* memcpy(void* to, const void* from, size_t size) noexcept;
void* memmove(void* to, const void* from, size_t size) noexcept;
void* memset(void* to, int value, size_t size) noexcept;
}

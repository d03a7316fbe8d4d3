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

// The same, but -EPERM in place of a call that the thread's seccomp filters forbid. sandbox.cc has it.
i64 allowed_syscall(i64 number, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f);

template <typename T>
u64 word(T* pointer) {
  return reinterpret_cast<u64>(pointer);
}
inline u64 word(u64 value) { return value; }

template <typename A = u64, typename B = u64, typename C = u64, typename D = u64, typename E = u64, typename F = u64>
i64 sys(i64 number, A a = 0, B b = 0, C c = 0, D d = 0, E e = 0, F f = 0) {
  return allowed_syscall(number, word(a), word(b), word(c), word(d), word(e), word(f));
}

template <typename T>
T* at(u64 address) {
  return reinterpret_cast<T*>(address);
}

template <typename T>
constexpr T least(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
constexpr T greatest(T a, T b) {
  return a < b ? b : a;
}

// Makes a complete record known to another thread or process.
template <typename T>
void publish(T& place, T value) {
  __atomic_store(&place, &value, __ATOMIC_RELEASE);
}

template <typename T>
T acquire(const T& place) {
  T value;
  __atomic_load(&place, &value, __ATOMIC_ACQUIRE);
  return value;
}

// The kernel's struct stat.
struct FileStatus {
  static constexpr u32 kTypeMask = 0170000;
  static constexpr u32 kRegular = 0100000;
  static constexpr u32 kCharacterDevice = 0020000;

  u64 device;
  u64 inode;
  u64 links;
  u32 mode;
  u32 owners[3];
  u64 special_device;
  u64 size;
  u64 block_size;
  u64 rest[10];
};

// Owns a descriptor, or holds a negative error.
class File {
 public:
  explicit File(i64 number = -1) : number_(number) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { reset(); }

  i64 number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset(i64 number = -1);
  i64 release();

 private:
  i64 number_;
};

bool status_of(i64 file, FileStatus& status);

// Both are true where the sandbox does not let the runtime ask.
bool is_readable(u64 address, u64 size);
bool is_readable_path(const char* text);

void sleep_briefly(u64 nanoseconds);

// A step of the SplitMix64 generator.
constexpr u64 mix(u64 state) {
  state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
  state = (state ^ state >> 27) * 0x94d049bb133111eb;
  return state ^ state >> 31;
}
constexpr u64 kMixIncrement = 0x9e3779b97f4a7c15;

size_t length_of(const char* text);
bool equals(const char* a, const char* b);
// What follows `prefix` in `text`, or null.
const char* after_prefix(const char* text, const char* prefix);
bool ends_with(const char* text, const char* suffix);
const char* last_component(const char* path);
// Reads digits, and moves `text` past them.
u64 parse_number(const char*& text, u32 base);

// Text in a buffer of fixed size, cut short if it does not fit.
class TextBuilder {
 public:
  template <size_t kSize>
  explicit TextBuilder(char (&buffer)[kSize]) : TextBuilder(buffer, kSize) {}
  TextBuilder(char* buffer, size_t size) : at_(buffer), last_(buffer + size - 1) { *at_ = '\0'; }

  TextBuilder& add(const char* text, size_t length = ~size_t{0});
  TextBuilder& add(u64 number, u32 base = 10, u32 least_digits = 1);
  char* end() const { return at_; }

 private:
  char* at_;
  char* last_;
};

// The start of a small file, as text; empty if it cannot be read.
void read_text(const char* path, char* buffer, size_t size);

// The path of an open file; empty if it cannot be had.
void read_path_of(i64 file, char* buffer, size_t size);

void tell_user(const char* message, const char* detail = "");
// Says so, and ends the process with tally's own exit status.
[[noreturn]] void die(const char* message, const char* detail = "");

}  // namespace tally::runtime

extern "C" {
void* memcpy(void* to, const void* from, size_t size) noexcept;
void* memmove(void* to, const void* from, size_t size) noexcept;
void* memset(void* to, int value, size_t size) noexcept;
}

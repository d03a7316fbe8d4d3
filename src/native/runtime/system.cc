#include "native/runtime/system.h"

#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>

extern "C" {

void* memcpy(void* to, const void* from, size_t size) noexcept {
  void* cursor = to;
  asm volatile("rep movsb" : "+D"(cursor), "+S"(from), "+c"(size) : : "memory");
  return to;
}

void* memmove(void* to, const void* from, size_t size) noexcept {
  if (to <= from) return memcpy(to, from, size);
  auto* out = static_cast<volatile char*>(to);
  while (size-- > 0) out[size] = static_cast<const char*>(from)[size];
  return to;
}

void* memset(void* to, int value, size_t size) noexcept {
  void* cursor = to;
  asm volatile("rep stosb" : "+D"(cursor), "+c"(size) : "a"(value) : "memory");
  return to;
}
}

namespace tally::runtime {

void File::reset(i64 number) {
  if (number_ >= 0) sys(__NR_close, number_);
  number_ = number;
}

i64 File::release() {
  const i64 number = number_;
  number_ = -1;
  return number;
}

// A sandbox allows whichever of the two its C library uses.
bool status_of(i64 file, FileStatus& status) {
  return sys(__NR_fstat, file, &status) == 0 || sys(__NR_newfstatat, file, "", &status, AT_EMPTY_PATH) == 0;
}

bool is_readable(u64 address, u64 size) {
  if (address == 0 || address + size < address) return false;
  // The kernel reads the set before it looks at the operation, which is invalid.
  for (u64 page = align_down(address, kPage); page < address + size; page += kPage) {
    if (sys(__NR_rt_sigprocmask, -1, page + 8, 0, 8) == -EFAULT) return false;
  }
  return true;
}

bool is_readable_path(const char* text) {
  for (const char* next = text; next < text + kPage; next++) {
    if ((next == text || word(next) % kPage == 0) && !is_readable(word(next), 1)) return false;
    if (*next == '\0') return true;
  }
  return false;
}

void sleep_briefly(u64 nanoseconds) {
  const u64 time[] = {0, nanoseconds};
  if (sys(__NR_nanosleep, time) == -EPERM && sys(__NR_sched_yield) != 0) __builtin_ia32_pause();
}

size_t length_of(const char* text) {
  const volatile char* end = text;  // or the compiler would call strlen
  while (*end != '\0') end++;
  return end - text;
}

const char* after_prefix(const char* text, const char* prefix) {
  for (; *prefix != '\0'; prefix++, text++) {
    if (*text != *prefix) return nullptr;
  }
  return text;
}

bool equals(const char* a, const char* b) {
  const char* rest = after_prefix(a, b);
  return rest != nullptr && *rest == '\0';
}

bool ends_with(const char* text, const char* suffix) {
  return length_of(text) >= length_of(suffix) && equals(text + length_of(text) - length_of(suffix), suffix);
}

const char* last_component(const char* path) {
  const char* last = path;
  for (; *path != '\0'; path++) {
    if (*path == '/') last = path + 1;
  }
  return last;
}

u64 parse_number(const char*& text, u32 base) {
  for (u64 value = 0;; text++) {
    const u32 digit = *text >= 'a' ? *text - 'a' + 10 : *text <= '9' ? *text - '0' : base;
    if (digit >= base) return value;
    value = value * base + digit;
  }
}

TextBuilder& TextBuilder::add(const char* text, size_t length) {
  for (; length > 0 && *text != '\0' && at_ < last_; length--) *at_++ = *text++;
  *at_ = '\0';
  return *this;
}

TextBuilder& TextBuilder::add(u64 number, u32 base, u32 least_digits) {
  char digits[24] = {};
  char* const end = digits + sizeof digits - 1;
  char* first = end;
  for (; number != 0 || first > end - least_digits; number /= base) *--first = "0123456789abcdef"[number % base];
  return add(first);
}

void read_text(const char* path, char* buffer, size_t size) {
  const File file(sys(__NR_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
  const i64 length = file ? sys(__NR_read, file.number(), buffer, size - 1) : 0;
  buffer[greatest<i64>(length, 0)] = '\0';
}

void read_path_of(i64 file, char* buffer, size_t size) {
  char link[48];
  TextBuilder(link).add("/proc/thread-self/fd/").add(file);
  buffer[greatest<i64>(sys(__NR_readlink, link, buffer, size - 1), 0)] = '\0';
}

void tell_user(const char* message, const char* detail) {
  char line[512];
  TextBuilder(line).add("tally: ").add(message).add(detail, 256).add("\n");
  sys(__NR_write, 2, line, length_of(line));
}

void die(const char* message, const char* detail) {
  constexpr int kOwnFailure = 125;
  tell_user(message, detail);
  for (;;) raw_syscall(__NR_exit_group, kOwnFailure, 0, 0, 0, 0, 0);
}

}  // namespace tally::runtime

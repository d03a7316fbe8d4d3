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

void* map_private(u64 size, u64 address, int extra_flags) {
  const i64 result = sys(__NR_mmap, address, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | extra_flags, -1, 0);
  return result < 0 ? nullptr : at<void>(result);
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

u64 set_signal_mask(u64 mask) {
  constexpr int kSetMask = 2;
  sys(__NR_rt_sigprocmask, kSetMask, &mask, &mask, sizeof mask);
  return mask;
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

TextBuilder& TextBuilder::add(u64 number) {
  char digits[24] = {};
  char* first = digits + sizeof digits - 1;
  do {
    *--first = static_cast<char>('0' + number % 10);
  } while ((number /= 10) != 0);
  return add(first);
}

void read_text(const char* path, char* buffer, size_t size) {
  const i64 file = sys(__NR_open, path, O_RDONLY | O_CLOEXEC);
  const i64 length = file < 0 ? 0 : sys(__NR_read, file, buffer, size - 1);
  buffer[length > 0 ? length : 0] = '\0';
  if (file >= 0) sys(__NR_close, file);
}

void tell_user(const char* message, const char* subject) {
  char line[512];
  TextBuilder(line).add("tally: ").add(message).add(subject, 256).add("\n");
  sys(__NR_write, 2, line, length_of(line));
}

void die(const char* message, const char* subject) {
  constexpr int kOwnFailure = 125;
  tell_user(message, subject);
  for (;;) sys(__NR_exit_group, kOwnFailure);
}

}  // namespace tally::runtime

// Changes code that other threads may be running.
#pragma once

#include <linux/mman.h>

#include "native/runtime/system.h"

namespace tally::runtime {

// Makes a range of code writable for as long as it lives.
class CodeEditor {
 public:
  CodeEditor(u64 begin, u64 end) : begin_(align_down(begin, kPage)), size_(align_up(end, kPage) - begin_) {
    is_open_ = sys(__NR_mprotect, begin_, size_, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
  }
  CodeEditor(const CodeEditor&) = delete;
  CodeEditor& operator=(const CodeEditor&) = delete;
  ~CodeEditor() {
    if (is_open_) sys(__NR_mprotect, begin_, size_, PROT_READ | PROT_EXEC);
  }

  // False where the system forbids writable code.
  explicit operator bool() const { return is_open_; }

  // Up to eight bytes, in one store.
  void write(u64 address, const void* bytes, u32 size) const {
    const u64 place = least(address, begin_ + size_ - sizeof(u64));
    u64 whole = 0;
    __builtin_memcpy(&whole, at<void>(place), sizeof whole);
    memcpy(reinterpret_cast<u8*>(&whole) + (address - place), bytes, size);
    asm volatile("mov %1, (%0)" : : "r"(place), "r"(whole) : "memory");
  }

  void write_jump(u64 address, u64 target) const {
    const u64 jump = 0xe9 | u64{static_cast<u32>(target - address - 5)} << 8;
    write(address, &jump, 5);
  }

 private:
  u64 begin_;
  u64 size_;
  bool is_open_;
};

}  // namespace tally::runtime

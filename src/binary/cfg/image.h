// What an x86-64 ELF file says about its own code, before any of it is decoded.
// Addresses here and in all later stages are 32-bit offsets from Bounds::base.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "binary/cfg/bounds.h"
#include "binary/elf/dynamic.h"
#include "binary/unwind/frame_table.h"

namespace tally::cfg {

constexpr u64 kMaxCodeSize = u64{384} << 20;

// The one refusal that leaves nothing uncounted.
constexpr const char* kHoldsNoCode = "it holds no code";

struct Range {
  u32 begin = 0;
  u32 end = 0;

  bool holds(u32 address) const { return address >= begin && address < end; }
};

// A function's start, on the word of an FDE, a symbol or the loader.
struct DeclaredStart {
  u32 address = 0;
  u32 end = 0;  // equal to `address` if no size is known
  std::string_view name;
  bool is_certain = false;    // surely code; a label with no type may be data
  bool is_part = false;       // split off from another function, whose frame it runs in
  bool is_outermost = false;  // it has no return address, as at the start of a process or thread
  bool is_exported = false;   // other modules, or the loader, can find it
  bool is_finalizer = false;
};

// Code that must run where it is.
struct LeftOut {
  enum Cause : u32 { embedded_engine, restartable_sequence, unknown_instruction };

  Range range;
  Cause cause = embedded_engine;
};

class Image : public Bounds {
 public:
  // Fails for a file that cannot be rewritten, with the cause.
  explicit Image(const elf::File& from);

  // From `address` to the end of its range of code; empty if it is in none.
  Bytes code_at(u32 address) const;
  bool is_code(u64 address) const { return address <= ~u32{0} && range_of(static_cast<u32>(address)) != nullptr; }
  bool is_plt(u32 address) const;
  // The pointer that will be stored at `address`, if it is known and can never change.
  std::optional<u64> constant_pointer(u32 address) const;
  std::optional<i32> constant_offset(u32 address) const;
  // The symbol that the loader puts into this GOT slot; empty if there is none.
  std::string_view import_at(u32 slot) const;
  // Whether the bytes are a signal restorer, which unwinders know by sight.
  bool is_restorer(u32 address) const;
  bool has_symbol(std::string_view name) const;
  // Those that it defines and those that it imports.
  const std::vector<elf::Symbol>& symbols() const { return symbols_; }

  // Takes the declared function that holds `address` out of the code. Returns false if there is none.
  bool leave_out_function(u32 address, LeftOut::Cause cause);

  const elf::File& file;
  elf::Dynamic dynamic;
  std::vector<Range> code;  // sorted, disjoint and not empty
  unwind::FrameTable frames;
  std::vector<DeclaredStart> starts;  // sorted and distinct
  std::vector<u32> landing_pads;      // sorted and distinct
  std::vector<u32> code_pointers;     // the code addresses that data holds, or seems to
  std::vector<LeftOut> left_out;

 private:
  const Range* range_of(u32 address) const;
  bool is_constant(u32 address, u32 length) const;
  const elf::Relocation* relocation_at(u32 address) const;
  void find_code();
  void find_starts();
  void find_landing_pads();
  void find_code_pointers();
  // These are in left_out.cc.
  void leave_out(Range range, LeftOut::Cause cause);
  void refuse_engines() const;
  void leave_out_embedded_engines();
  void leave_out_restartable_sequences();

  std::vector<elf::Symbol> symbols_;  // the dynamic ones first
  size_t dynamic_symbols_ = 0;
  std::vector<elf::Relocation> relocations_;  // by address
  std::vector<Range> plt_;
};

}  // namespace tally::cfg

#include "native/rewrite/wishes.h"

#include <algorithm>

#include "base/support/error.h"
#include "binary/elf/dynamic.h"
#include "native/abi/protocol.h"

namespace tally::rewrite {
namespace {

// These walk the stack and then look the addresses up in the files on disk, in ways that no hook can follow. The
// unwinder of exceptions, backtrace() and _Unwind_Backtrace() work with the copy's addresses.
bool walks_stack(const elf::Symbol& symbol, bool is_unwinder) {
  const std::string_view name = symbol.name;
  if (name.starts_with("_U") && name.ends_with("x86_64_step")) return !is_unwinder;
  if (name == "unw_step") return symbol.section == SHN_UNDEF;
  const bool is_sanitizer = name == "__sanitizer_print_stack_trace" || name == "__asan_init" || name == "__tsan_init" ||
                            name == "__lsan_init";
  // Abseil, glog and gperftools.
  return is_sanitizer || (name.starts_with("_Z") && name.find("13GetStackTraceE") != std::string_view::npos) ||
         name.starts_with("_Z13GetStackTraceP");
}

}  // namespace

u32 wishes_of(Bytes bytes) {
  try {
    const elf::File file(bytes, "it");
    const elf::Dynamic dynamic(file);
    const std::optional<u64> name = dynamic.value(DT_SONAME);
    const bool is_unwinder = name && dynamic.string(*name).starts_with("libunwind");
    const auto marks_regions = [](const elf::Note& note) { return note.owner == "tally"; };
    u32 wishes = std::ranges::any_of(file.notes(), marks_regions) ? u32{abi::kClock} : 0;
    for (const std::vector<elf::Symbol>& symbols : {dynamic.symbols(), file.symbols(SHT_SYMTAB)}) {
      if (std::ranges::any_of(symbols, [&](const elf::Symbol& symbol) { return walks_stack(symbol, is_unwinder); }))
        wishes |= abi::kOriginalReturns;
    }
    return wishes;
  } catch (const Error&) {
    return 0;
  }
}

abi::Style with_wishes(abi::Style style, u32 wishes) {
  if ((wishes & abi::kOriginalReturns) != 0 && style.returns == abi::Returns::automatic)
    style.returns = abi::Returns::original;
  style.has_clock |= (wishes & abi::kClock) != 0;
  style.has_foreign_libc |= (wishes & abi::kForeignLibc) != 0;
  return style;
}

}  // namespace tally::rewrite

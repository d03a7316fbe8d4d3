#include "views/annotate/exceptions.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/support/text.h"
#include "binary/elf/dynamic.h"
#include "binary/unwind/exception_table.h"
#include "profile/names/demangle.h"

namespace tally::annotate {
namespace {

// A damaged chain of actions may loop.
constexpr int kMaxActions = 256;

std::string type_name(std::string_view symbol) {
  constexpr std::string_view kPrefix = "typeinfo for ";
  const std::string name = demangle(symbol);
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name;
}

// An indirect entry points to a pointer, which the loader usually fills.
std::string caught_type(const symbols::Binary& binary, u64 address, bool is_indirect) {
  if (address == 0) return "...";
  if (is_indirect) {
    const elf::Dynamic dynamic(binary.elf());
    const std::vector<elf::Relocation> relocations = dynamic.relocations(R_X86_64_RELATIVE);
    const auto filled = std::ranges::find(relocations, address, &elf::Relocation::address);
    if (filled != relocations.end() && filled->symbol != 0) return type_name(dynamic.symbol(filled->symbol).name);
    address = filled != relocations.end() ? filled->addend
                                          : ByteReader(binary.elf().loaded_from(address), binary.path()).read<u64>();
  }
  const symbols::NamedRange* named = binary.symbols().variable_at(address);
  return named != nullptr ? type_name(named->symbol) : fmt::format("the type at {:#x}", address);
}

std::string describe_actions(const unwind::ExceptionTable& table, u64 action, const symbols::Binary& binary) {
  if (action == 0) return "cleanup";
  ByteReader reader(table.actions, "an exception table");
  reader.seek(action - 1);
  std::string text;
  for (int i = 0; i < kMaxActions; i++) {
    const i64 filter = reader.sleb();
    if (i > 0) text += ", ";
    if (filter > 0 && static_cast<u64>(filter) <= table.types.size()) {
      const bool is_indirect = (table.type_encoding & unwind::encoding::kIndirect) != 0;
      text += fmt::format("catch ({})", caught_type(binary, table.types[filter - 1], is_indirect));
    } else {
      text += filter == 0 ? "cleanup" : "exception specification";
    }
    const u64 link = reader.position();
    const i64 distance = reader.sleb();
    if (distance == 0) break;
    reader.seek(link + distance);
  }
  return text;
}

std::string describe_landing(const Listing& listing, u64 pad) {
  const Row* row = listing.row_at(pad);
  if (row == nullptr || row->block == kNoBlock) return fmt::format("{:x}", pad);
  return fmt::format("{:x} (B{}{})", pad, row->block, row->count > 0 ? ", count " + with_separators(row->count) : "");
}

}  // namespace

std::string ExceptionTables::describe(const Listing& listing) {
  const elf::File& file = listing.binary->elf();
  if (!file.is_64_bit()) return "  Exception tables of 32-bit files are not shown.\n";
  if (!frame_tables_.contains(listing.module)) frame_tables_[listing.module] = unwind::read_frame_table(file);
  const unwind::Fde* fde = frame_tables_[listing.module].find(listing.function.address);
  if (fde == nullptr || fde->lsda == 0) return "  The function has no exception table.\n";
  const unwind::ExceptionTable table = unwind::read_exception_table(file, *fde);
  std::string text =
      fmt::format("  Exception table at {:#x}; an exception from any other call ends the program\n", fde->lsda);
  for (const unwind::CallSite& site : table.call_sites) {
    const std::string outcome = site.landing_pad == 0
                                    ? "passes on to the caller"
                                    : fmt::format("lands at {}: {}", describe_landing(listing, site.landing_pad),
                                                  describe_actions(table, site.action, *listing.binary));
    text += fmt::format("    {:x}-{:x}  {}\n", site.start, site.start + site.size, printable(outcome));
  }
  return text;
}

}  // namespace tally::annotate

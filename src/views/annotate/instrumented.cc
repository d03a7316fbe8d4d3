#include "views/annotate/instrumented.h"

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/model/query.h"
#include "views/annotate/assembly_table.h"

namespace tally::annotate {
namespace {

const Row* original_row(const Listing& listing, const ExplainedCode& piece) {
  return piece.original ? listing.row_at(*piece.original) : nullptr;
}

std::string piece_lines(const Listing& listing, const ExplainedCode& piece, size_t count_width) {
  const Row* row = original_row(listing, piece);
  std::string count = row != nullptr && listing.has_counts ? with_separators(row->count) : "";
  std::string original = piece.original ? fmt::format("{:x}", *piece.original) : "";
  std::string remark = row != nullptr && piece.reason.empty() ? remark_on(*row) : piece.reason;
  std::string text;
  for (Bytes rest = piece.bytes; !rest.empty();) {
    const u64 address = piece.address + (piece.bytes.size() - rest.size());
    const std::optional<disasm::Instruction> instruction = listing.disassembler->decode(rest, address);
    const std::string shown = instruction ? instruction_text(*instruction) : fmt::format(".byte   {:#04x}", rest[0]);
    text += fmt::format("{:>{}} {:>9} {:>9} {} {}\n", std::exchange(count, ""), count_width,
                        std::exchange(original, ""), fmt::format("{:x}", address), piece.reason.empty() ? ' ' : '+',
                        printable(with_remark(shown, std::exchange(remark, ""))));
    rest = rest.subspan(instruction ? instruction->length : 1);
  }
  return text;
}

}  // namespace

InstrumentedCode::InstrumentedCode(const Profile& profile, symbols::Binaries& binaries,
                                   const std::vector<Chosen>& functions, const Explain& explain) {
  std::map<ModuleId, std::vector<u64>> addresses;
  for (const Chosen& chosen : functions) addresses[chosen.module].push_back(chosen.function.address);
  for (const auto& [module, starts] : addresses) {
    const symbols::Binary& binary = binaries.require(module);
    if (binary.elf().header().e_machine != EM_X86_64) {
      fail("tally rewrites only x86-64 code, and {} is for another CPU; leave out --instrumented", binary.path());
    }
    auto explained = explain(binary.elf(), starts, has_stacks(profile));
    for (size_t i = 0; i < starts.size(); i++) pieces_[{module, starts[i]}] = std::move(explained[i]);
  }
}

std::string InstrumentedCode::table(const Listing& listing) const {
  const std::vector<ExplainedCode>& pieces = pieces_.at({listing.module, listing.function.address});
  if (pieces.empty()) return "  tally generates no function that starts here.\n";
  const size_t count_width = std::max<size_t>(with_separators(listing.instructions).size() + 2, 7);
  std::string text = fmt::format("{:>{}} {:>9} {:>9}   (+ marks what tally adds or changes)\n", "count", count_width,
                                 "original", "copy");
  for (const ExplainedCode& piece : pieces) {
    const Row* row = original_row(listing, piece);
    if (row != nullptr && row->block != kNoBlock && row == &listing.rows[listing.blocks[row->block].first]) {
      text += fmt::format("{:{}}B{}:\n", "", count_width + 21, row->block);
    }
    text += piece_lines(listing, piece, count_width);
  }
  return text;
}

}  // namespace tally::annotate

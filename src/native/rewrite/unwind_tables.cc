// Unwind and exception tables for the copy, and a search table that lists them with the original ones.
#include "binary/unwind/rules.h"
#include "binary/unwind/table_writer.h"
#include "native/rewrite/job.h"
#include "native/runtime/image.h"

namespace tally::rewrite {
namespace {

// The runtime's stand-in for a signal restorer: the interrupted registers are in the ucontext at rsp.
std::vector<u8> signal_frame_program() {
  constexpr u8 kRspPlus = 0x77;  // DW_OP_breg7
  constexpr u8 kDereference = 0x06;
  constexpr i64 kFirstRegister = 40;
  // For each register in DWARF's order, its index in the ucontext.
  constexpr std::array<i64, unwind::kReturnAddress + 1> kSaved = {13, 12, 14, 11, 9, 8, 10, 15, 0,
                                                                  1,  2,  3,  4,  5, 6, 7,  16};
  std::array<ByteWriter, kSaved.size() + 1> expressions;
  unwind::FrameRules rules;
  unwind::Row row{.frame = {unwind::Rule::is_expression, 0, kSaved.size()}};
  for (size_t i = 0; i < expressions.size(); i++) {
    const bool is_frame = i == kSaved.size();
    expressions[i].byte(kRspPlus);
    expressions[i].sleb(kFirstRegister + 8 * kSaved[is_frame ? unwind::kStackPointer : i]);
    if (is_frame) expressions[i].byte(kDereference);
    if (!is_frame) row.registers[i] = {unwind::Rule::at_expression, 0, static_cast<i32>(i)};
    rules.expressions.push_back(expressions[i].bytes());
  }
  unwind::ProgramWriter program;
  program.set(0, row, rules);
  return program.release();
}

struct Description {
  const Fragment* fragment;
  const unwind::Cie* cie;
  u64 lsda;
};

u64 write_exception_table(const Job& job, const unwind::ExceptionTable& table, const Fragment& fragment,
                          ByteWriter& out) {
  const u64 base = job.program.image.base;
  std::vector<unwind::CallSite> sites = fragment.call_sites;
  for (unwind::CallSite& site : sites) {
    site.start += base + fragment.address;
    const u32 pad =
        site.landing_pad == 0 ? cfg::kNone : job.program.block_at(static_cast<u32>(site.landing_pad - base));
    site.landing_pad = pad != cfg::kNone && job.program.blocks[pad].is_landing_pad ? base + job.door_address(pad) : 0;
  }
  const u64 address = base + job.layout.data + out.size();
  unwind::write_exception_table(table, sites, base + fragment.address, base + job.layout.runtime,
                                base + job.layout.data, out);
  return address;
}

}  // namespace

cfg::Range write_unwind_tables(const Job& job, ByteWriter& out) {
  const cfg::Image& image = job.program.image;
  std::vector<Description> descriptions;
  for (size_t i = 0; i < job.code.size(); i++) {
    const unwind::Fde* fde = image.frames.find(image.base + job.program.functions[i].address);
    if (fde == nullptr) continue;
    const unwind::ExceptionTable table =
        fde->lsda != 0 ? unwind::read_exception_table(image.file, *fde) : unwind::ExceptionTable();
    for (const Fragment* fragment : {&job.code[i].main, &job.code[i].side}) {
      if (fragment->code.bytes.empty()) continue;
      const u64 lsda = fde->lsda != 0 ? write_exception_table(job, table, *fragment, out) : 0;
      descriptions.push_back({fragment, &image.frames.cies[fde->cie], lsda});
    }
  }

  out.pad_to(sizeof(u64));
  const auto start = static_cast<u32>(job.layout.data + out.size());
  unwind::TableWriter writer(image.frames, image.base + start);
  for (const auto& [fragment, cie, lsda] : descriptions) {
    writer.add(image.base + fragment->address, fragment->code.bytes.size(), cie, lsda, fragment->frame_program);
  }
  const unwind::Cie signal_frame{.is_signal_frame = true};
  const u32 restorer = runtime::routine(abi::Routine::signal_return);
  writer.add(image.base + job.layout.runtime + restorer - 1,
             runtime::routine(abi::Routine::signal_return_end) - restorer + 1, &signal_frame, 0,
             signal_frame_program());
  const unwind::TableWriter::Result tables = writer.finish();
  out.append(tables.bytes);
  return {static_cast<u32>(start + tables.header_offset), static_cast<u32>(start + tables.bytes.size())};
}

}  // namespace tally::rewrite

#include "native/rewrite/rewrite.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/support/error.h"
#include "base/support/parallel.h"
#include "native/abi/rewritten_file.h"
#include "native/rewrite/explain.h"
#include "native/rewrite/job.h"

namespace tally::rewrite {
namespace {

std::vector<u32> find_doors(const Job& job) {
  std::vector<u32> doors;
  for (u32 block = 0; block < job.program.blocks.size(); block++) {
    if (job.program.blocks[block].is_landing_pad) doors.push_back(block);
  }
  for (const Trampoline& trampoline : job.trampolines) doors.push_back(trampoline.block);
  return doors;
}

// Such jumps look their targets up instead. With stacks, a jump to a function must open its frame.
void drop_unwanted_tables(Job& job) {
  cfg::Program& program = job.program;
  const auto is_entry = [&](u32 block) { return program.is_entry(block); };
  for (cfg::Block& block : program.blocks) {
    if (block.table == cfg::kNone) continue;
    const bool makes_tail_calls =
        job.has(abi::kHasStacks) && std::ranges::any_of(program.tables[block.table].targets, is_entry);
    if (job.options.style.is_plain || makes_tail_calls) block.table = cfg::kNone;
  }
}

void plan_copy(Job& job) {
  const Style& style = job.options.style;
  if (abi::is_rewritten(job.program.image.file.bytes())) fail("it was rewritten by tally already");
  cfg::analyse(job.program);
  job.flags = classify(job.program.image, job.options);
  find_watched_functions(job);
  drop_unwanted_tables(job);
  choose_trampolines(job);
  job.plan = plan::make_plan(job.program, find_doors(job),
                             {style.has_stacks, job.has_steps(), style.is_plain, job.options.frequencies});
  job.entry_lengths.resize(job.program.blocks.size());
  job.code.resize(job.program.functions.size());
}

DataSegment generate_copy(Job& job) {
  parallel_for(job.code.size(), [&](size_t function) { emit_function(job, static_cast<u32>(function)); });
  lay_out_code(job);
  DataSegment data = write_data_segment(job);
  resolve_fixups(job);
  return data;
}

// The kernel starts a program with no interpreter at its entry point, where the runtime must get its turn.
void require_way_in(const Job& job) {
  const cfg::Image& image = job.program.image;
  if (!job.has(abi::kStandsAlone) || image.file.find_segment(PT_INTERP) != nullptr ||
      !job.has(abi::kIsProgram | abi::kIsLoader))
    return;
  const u32 entry = job.program.block_at(static_cast<u32>(image.file.header().e_entry - image.base));
  if (!std::ranges::binary_search(job.trampolines, entry, {}, &Trampoline::block)) {
    fail("its entry point has no room for a jump");
  }
}

Summary summarize(const Job& job) {
  const cfg::Program& program = job.program;
  Summary summary{.functions = program.functions.size(),
                  .blocks = program.blocks.size(),
                  .instructions = program.instructions.size(),
                  .trampolines = job.trampolines.size(),
                  .unpatched_functions = job.unpatched.size(),
                  .undecoded_bytes = program.undecoded_bytes,
                  .copy_size = job.layout.copy.end - job.layout.copy.begin,
                  .swaps_returns = job.has(abi::kSwapsReturns)};
  for (const abi::Block& block : job.plan.blocks) {
    summary.block_counters += block.has(abi::kCountsBody) ? 1 : 0;
    summary.edge_counters += std::popcount<u8>(block.flags & (abi::kCountsTaken | abi::kCountsNext));
    summary.entry_counters += std::popcount<u8>(block.flags & (abi::kCountsDoor | abi::kCountsEntry));
    summary.jump_tables += block.exit == abi::Exit::table ? 1 : 0;
    summary.indirect_sites += block.exit == abi::Exit::indirect_call || block.exit == abi::Exit::indirect_jump ? 1 : 0;
  }
  for (const FunctionCode& code : job.code) summary.flag_saving_counters += code.flag_saving_counters;
  for (const cfg::Range& range : program.image.code) summary.code_size += range.end - range.begin;
  for (const auto& [range, cause] : program.image.left_out) summary.left_out_bytes += range.end - range.begin;
  summary.gs_instructions = std::ranges::count_if(program.instructions, [](const x86::Instruction& instruction) {
    return instruction.has(x86::kUsesGs) && !instruction.has(x86::kGuess);
  });
  return summary;
}

void explain_fragment(const Fragment& fragment, u64 base, std::vector<ExplainedCode>& explained) {
  const std::vector<u8>& bytes = fragment.code.bytes;
  for (size_t i = 0; i < fragment.notes.size(); i++) {
    const Note& note = fragment.notes[i];
    const size_t end = i + 1 < fragment.notes.size() ? fragment.notes[i + 1].offset : bytes.size();
    if (end == note.offset) continue;
    explained.push_back({base + fragment.address + note.offset,
                         {bytes.data() + note.offset, bytes.data() + end},
                         note.original ? std::optional(base + *note.original) : std::nullopt,
                         note.reason != nullptr ? note.reason : ""});
  }
}

}  // namespace

Summary rewrite(Bytes bytes, const Options& options, OutputFile& out) {
  std::optional<elf::File> file;
  std::optional<Job> job;
  DataSegment data;
  try {
    plan_copy(job.emplace(file.emplace(bytes, "it"), options));
    require_way_in(*job);
    data = generate_copy(*job);
  } catch (const Error& error) {
    throw Refusal(error.what());
  }
  std::vector<PlacedCode> copy;
  for (const Fragment* fragment : job->layout.fragments) copy.push_back({fragment->address, fragment->code.bytes});
  write_file(*file, job->program.image, job->layout, copy, std::move(data), out);
  return summarize(*job);
}

void add_runtime(Bytes bytes, const Style& style, OutputFile& out) {
  abi::Descriptor descriptor{.flags = abi::kIsUncounted | abi::kIsProgram |
                                      (style.has_stacks ? u32{abi::kHasStacks} : 0) |
                                      (style.has_foreign_libc ? u32{abi::kHasForeignLibc} : 0)};
  std::optional<elf::File> file;
  std::optional<cfg::Bounds> bounds;
  Placement placement;
  try {
    bounds.emplace(file.emplace(bytes, "it"));
    placement = place_runtime(*file, *bounds, descriptor.flags, 0);
  } catch (const Error& error) {
    throw Refusal(error.what());
  }
  DataSegment data{std::vector<u8>(data_prefix_size(*file))};
  std::memcpy(data.bytes.data(), &descriptor, sizeof descriptor);
  placement.data = align_up(placement.copy.end, cfg::kPageSize);
  placement.end = align_up(placement.data + data.bytes.size(), cfg::kPageSize);
  write_file(*file, *bounds, placement, {}, std::move(data), out);
}

std::vector<std::vector<ExplainedCode>> explain(const elf::File& file, const std::vector<u64>& addresses,
                                                bool has_stacks) {
  const Options options{.style = {.has_stacks = has_stacks}};
  Job job(file, options);
  plan_copy(job);
  const cfg::Image& image = job.program.image;
  const auto code_at = [&](u64 address) -> FunctionCode* {
    const u32 block =
        image.is_code(address - image.base) ? job.program.block_at(static_cast<u32>(address - image.base)) : cfg::kNone;
    if (block == cfg::kNone) return nullptr;
    const u32 function = job.program.blocks[block].function;
    return job.program.functions[function].first_block == block ? &job.code[function] : nullptr;
  };
  for (const u64 address : addresses) {
    if (FunctionCode* code = code_at(address)) code->is_explained = true;
  }
  generate_copy(job);
  std::vector<std::vector<ExplainedCode>> explained(addresses.size());
  for (size_t i = 0; i < addresses.size(); i++) {
    const FunctionCode* code = code_at(addresses[i]);
    if (code == nullptr) continue;
    explain_fragment(code->main, image.base, explained[i]);
    explain_fragment(code->side, image.base, explained[i]);
  }
  return explained;
}

}  // namespace tally::rewrite

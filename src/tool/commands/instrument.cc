#include <memory>

#include "base/support/text.h"
#include "native/rewrite/rewrite.h"
#include "tool/commands/commands.h"
#include "tool/commands/rewrite_options.h"

namespace tally {
namespace {

struct State {
  std::string input;
  std::string output;
  StyleOptions style;
};

void print_summary(const rewrite::Summary& summary, const State& state) {
  const auto line = [](u64 count, const char* what) { fmt::print("{:>12}  {}\n", with_separators(count), what); };
  fmt::print("{}: {} of code, copied to {}{}\n", printable(state.output), human_size(summary.code_size),
             human_size(summary.copy_size), summary.swaps_returns ? ", with the original return addresses" : "");
  line(summary.functions, "functions");
  line(summary.blocks, "blocks");
  line(summary.instructions, "instructions");
  fmt::print("Counters\n");
  line(summary.block_counters, "in blocks");
  line(summary.edge_counters, "on edges");
  line(summary.entry_counters, "at entries");
  line(summary.flag_saving_counters, "of those save the flags");
  line(summary.jump_tables, "jump tables, with one for each entry");
  line(summary.indirect_sites, "other indirect calls and jumps, with one for each target");
  fmt::print("Left out\n");
  line(summary.unpatched_functions, "functions too short for a trampoline: entries from other code may be missed");
  line(summary.undecoded_bytes, "bytes among the code that are not instructions");
  if (summary.left_out_bytes != 0)
    line(summary.left_out_bytes, "bytes that must run where they are, and so run uncounted");
  if (summary.gs_instructions != 0)
    line(summary.gs_instructions, "instructions use the GS segment: counting ends if one of them runs");
}

int run(const State& state) {
  const MappedFile input(state.input);
  if (real_path(state.input) == real_path(state.output)) {
    fail("the copy would replace {} itself, which the profile's views need; write it elsewhere", state.input);
  }
  if (state.output == "-") fail("the copy cannot go to stdout; name a file");
  OutputFile out(state.output, 0777);
  try {
    const rewrite::Summary summary = rewrite::rewrite(
        input.bytes(), {.style = state.style.style(), .stands_alone = true, .path = real_path(state.input)}, out);
    out.commit();
    print_summary(summary, state);
  } catch (const rewrite::Refusal& refusal) {
    fail("cannot instrument {}: {}", state.input, refusal.what());
  }
  return 0;
}

}  // namespace

cli::Command instrument_command() {
  const auto state = std::make_shared<State>();
  std::vector<cli::Option> options{
      {.names = "IN", .target = &state->input, .help = "An x86-64 program or shared library", .required = true},
      {.names = "-o,--output",
       .target = &state->output,
       .help = "The copy to write",
       .value_name = "OUT",
       .required = true}};
  state->style.add_stacks_to(options);
  state->style.add_to(options);
  return {
      .name = "instrument",
      .summary = "Write a copy of a program or library that counts by itself",
      .description =
          "The copy needs no tally where it runs. Each process writes to $TALLY_OUTPUT, in which %p is the process id "
          "(default ./NAME.%p.tally), and never over an existing file. Every reader accepts those files.",
      .options = std::move(options),
      .examples = {{"tally instrument server -o server.counting", "A copy to run on another machine"},
                   {"tally instrument --stacks libcodec.so -o counting/libcodec.so",
                    "Count one library, with call stacks"}},
      .run = [state] { return run(*state); },
  };
}

}  // namespace tally

#include "commands/commands.h"

int main(int argc, char** argv) {
  using namespace tally;
  return cli::run_command_line({record_command(), stat_command(), instrument_command(), report_command(),
                                annotate_command(), html_command(), diff_command(), merge_command(), dump_command(),
                                export_command(), optimize_command(), plugin_command(), cache_command()},
                               argc, argv);
}

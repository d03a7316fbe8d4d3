#pragma once

#include "tool/commands/commands.h"

namespace tally {

// In the order in which the help and the man page list them.
inline std::vector<cli::Command> all_commands() {
  return {record_command(), stat_command(),     control_command(), instrument_command(), valgrind_command(),
          report_command(), annotate_command(), html_command(),    diff_command(),       merge_command(),
          dump_command(),   export_command(),   archive_command(), optimize_command(),   flags_command(),
          plugin_command(), cache_command()};
}

}  // namespace tally

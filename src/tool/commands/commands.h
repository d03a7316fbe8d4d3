// One source file for each subcommand.
#pragma once

#include "base/cli/command.h"

namespace tally {

cli::Command record_command();
cli::Command stat_command();
cli::Command control_command();
cli::Command valgrind_command();
cli::Command instrument_command();
cli::Command report_command();
cli::Command annotate_command();
cli::Command html_command();
cli::Command diff_command();
cli::Command merge_command();
cli::Command dump_command();
cli::Command export_command();
cli::Command archive_command();
cli::Command optimize_command();
cli::Command cache_command();
cli::Command flags_command();
cli::Command plugin_command();

}  // namespace tally

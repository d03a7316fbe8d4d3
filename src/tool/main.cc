#include "native/cache/rewriter_process.h"
#include "tool/commands/all.h"

int main(int argc, char** argv) {
  if (argc > 0 && argv[0] == tally::cache::kRewriterName) return tally::cache::run_rewriter({argv, argv + argc});
  return tally::cli::run_command_line(tally::all_commands(), argc, argv);
}

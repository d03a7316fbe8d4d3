#include "base/support/file.h"
#include "base/support/process.h"
#include "native/cache/rewriter_process.h"
#include "tool/commands/all.h"

namespace {

// valgrind's options are not tally's, so they must reach the command as they are.
std::vector<std::string> own_command_line(std::vector<std::string> words) {
  const std::string_view name = words.empty() ? "" : tally::base_name(words[0]);
  if (name == "callgrind_control") {
    words.insert(words.begin() + 1, {"valgrind", "--", "--control"});
  } else if (name == "valgrind") {
    words.insert(words.begin() + 1, {"valgrind", "--"});
  } else if (words.size() > 2 && words[1] == "valgrind" && words[2] != "--help" && words[2] != "-h") {
    words.insert(words.begin() + 2, "--");
  }
  return words;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 0 && argv[0] == tally::cache::kRewriterName) return tally::cache::run_rewriter({argv, argv + argc});
  const std::vector<std::string> words = own_command_line({argv, argv + argc});
  return tally::cli::run_command_line(tally::all_commands(), static_cast<int>(words.size()),
                                      tally::to_argv(words).data());
}

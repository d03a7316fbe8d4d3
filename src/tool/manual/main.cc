#include "base/support/error.h"
#include "base/support/file.h"
#include "tool/commands/all.h"
#include "tool/manual/manual.h"

namespace tally::manual {
namespace {

std::string manual_of_kind(std::string_view kind) {
  const Commands commands = all_commands();
  if (kind == "man") return man_page(commands);
  if (kind == "bash") return bash_completions(commands);
  if (kind == "zsh") return zsh_completions(commands);
  if (kind == "fish") return fish_completions(commands);
  fail("'{}' is not a kind of manual", kind);
}

}  // namespace
}  // namespace tally::manual

int main(int argc, char** argv) {
  try {
    if (argc != 3) tally::fail("usage: write_manual man|bash|zsh|fish OUT");
    tally::OutputFile out(argv[2]);
    out.write(tally::manual::manual_of_kind(argv[1]));
    out.commit();
    return 0;
  } catch (const std::exception& error) {
    tally::tell_user(error.what());
    return 2;
  }
}

#include <fmt/core.h>

#include <span>

#include "base/cli/help.h"
#include "tool/manual/manual.h"

namespace tally::manual {
namespace {

struct Entry {
  std::string_view term;
  std::string_view meaning;
};

constexpr Entry kEnvironment[] = {
    {"TALLY_CACHE", "The folder of rewritten code (default: $XDG_CACHE_HOME/tally, or else ~/.cache/tally)."},
    {"TALLY_CACHE_LIMIT", "The size, such as 512M, above which the cache drops its oldest files (default: 4G)."},
    {"TALLY_OUTPUT",
     "Where a program made by `tally instrument` or by the clang plugin writes its profile; %p is the process id "
     "(default: ./NAME.%p.tally)."},
    {"TALLY_THREADS", "How many threads tally itself uses (default: one for each core)."},
    {"TALLY_DUCKDB", "The DuckDB program that writes Parquet (default: duckdb on PATH)."},
    {"DEBUGINFOD_URLS", "Servers to ask for missing debug information. Without it tally does not use the network."},
    {"TMPDIR", "The folder for temporary files (default: /tmp)."},
    {"COLUMNS", "The width of tables on a terminal."},
    {"NO_COLOR", "If it is not empty, tables have no colour."},
};

constexpr Entry kStatuses[] = {
    {"0", "Success."},
    {"1", "`tally diff` found more growth than --fail-above allows."},
    {"2", "A command other than `record` and `stat` failed."},
    {"125", "tally itself failed under `record` or `stat`."},
    {"126", "CMD cannot be run."},
    {"127", "CMD was not found."},
};

constexpr Entry kFiles[] = {
    {"./profile.tally", "What `tally record` writes, and what every reader opens when it is given no file."},
    {"PREFIX/lib/tally", "The plugins, which tally finds from its own place in PREFIX/bin."},
    {"PREFIX/share/doc/tally", "The full manual, starting with README.md."},
};

// One line of roff that prints `text` as it is, so that a command can be copied from the page.
std::string roff(std::string_view text) {
  std::string line = "\\&";
  for (const char c : text) {
    switch (c) {
      case '\\': line += "\\e"; break;
      case '-': line += "\\-"; break;
      case '\'': line += "\\(aq"; break;
      case '`': line += "\\(ga"; break;
      case '"': line += "\\(dq"; break;
      case '~': line += "\\(ti"; break;
      case '^': line += "\\(ha"; break;
      case '\n': line += ' '; break;
      default: line += c;
    }
  }
  return line + '\n';
}

std::string item(std::string_view term, std::string_view meaning) { return ".TP\n.B " + roff(term) + roff(meaning); }

std::string items(std::span<const Entry> entries) {
  std::string text;
  for (const Entry& entry : entries) text += item(entry.term, entry.meaning);
  return text;
}

std::string command_section(const cli::Command& command) {
  std::string text = ".SS " + roff(cli::synopsis(command)) + roff(command.summary + ".");
  for (const std::string& piece : cli::passages(command)) text += (piece.starts_with(' ') ? ".br\n" : "") + roff(piece);
  for (const cli::Option& option : command.options) text += item(cli::label(option), cli::explanation(command, option));
  text += ".PP\nExamples:\n";
  for (const cli::Example& example : command.examples) {
    text += ".PP\n.RS 2\n" + roff(example.command) + ".RS 4\n" + roff(example.purpose) + ".RE\n.RE\n";
  }
  return text;
}

}  // namespace

std::string man_page(const Commands& commands) {
  std::string page = fmt::format(".TH TALLY 1 \"\" \"tally {}\" \"User Commands\"\n.nh\n.ad l\n", TALLY_VERSION);
  page += fmt::format(".SH NAME\ntally \\- {}\n.SH SYNOPSIS\n", cli::kPurpose);
  for (const cli::Command& command : commands) page += roff(cli::synopsis(command)) + ".br\n";
  page += roff("tally [COMMAND] --help") + ".br\n" + roff("tally --version");
  page += ".SH DESCRIPTION\n" +
          roff(
              "tally is an exact profiler. `tally record` runs a program, or firmware under QEMU, and writes "
              "./profile.tally. The other commands show that profile, compare it, or hand it to viewers and "
              "optimisers. A count is exact, or the output says that it is not.");
  page += ".SH COMMANDS\n";
  for (const cli::Command& command : commands) page += command_section(command);
  page += ".SH ENVIRONMENT\n" + items(kEnvironment);
  page += ".SH EXIT STATUS\n" +
          roff("`tally record` and `tally stat` end as CMD did, with its status or by its signal. Otherwise:") +
          items(kStatuses);
  page += ".SH FILES\n" + items(kFiles);
  return page + ".SH SEE ALSO\n.BR perf (1),\n.BR valgrind (1),\n.BR qemu (1)\n";
}

}  // namespace tally::manual

#include <unistd.h>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <new>
#include <tuple>

#include "base/cli/command.h"
#include "base/cli/help.h"
#include "base/cli/suggest.h"
#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/process.h"
#include "base/support/temporary_path.h"

namespace tally::cli {
namespace {

// CLI11's own conversions wrap negative and oversized numbers, and read 010 as octal.
template <typename Number>
Number parse_number(const Option& option, const std::string& text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  const auto real = static_cast<double>(value);
  if (error != std::errc() || stop != end || !std::isfinite(real) || real < 0 || (option.positive && real == 0)) {
    fail("{} takes a {} {}number, not '{}'", spellings(option).back(), option.positive ? "positive" : "non-negative",
         std::is_integral_v<Number> ? "whole " : "", text);
  }
  return value;
}

CLI::Option* bind(CLI::App& app, const Option& option, bool* target) {
  return app.add_flag(option.names, *target, option.help);
}

CLI::Option* bind(CLI::App& app, const Option& option, std::string* target) {
  CLI::Option* bound = app.add_option(option.names, *target, option.help);
  return option.choices.empty() ? bound : bound->check(CLI::IsMember(option.choices));
}

CLI::Option* bind(CLI::App& app, const Option& option, std::vector<std::string>* target) {
  // One value at a time keeps brackets and commas in globs as they are.
  const auto append = [target](const CLI::results_t& values) {
    target->insert(target->end(), values.begin(), values.end());
    return true;
  };
  CLI::Option* bound = app.add_option(option.names, append, option.help)->take_all();
  return is_positional(option) ? bound->expected(0, -1)->allow_extra_args() : bound;
}

template <typename Number>
CLI::Option* bind(CLI::App& app, const Option& option, Number* target) {
  const auto store = [&option, target](const std::string& text) { *target = parse_number<Number>(option, text); };
  return app.add_option_function<std::string>(option.names, store, option.help);
}

CLI::Option* bind(CLI::App& app, const Option& option, std::optional<u64>* target) {
  const auto store = [&option, target](const std::string& text) { *target = parse_number<u64>(option, text); };
  return app.add_option_function<std::string>(option.names, store, option.help);
}

void describe(CLI::App& app, const Command& command) {
  for (const Option& option : command.options) {
    std::visit([&](auto* target) { bind(app, option, target)->required(option.required); }, option.target);
  }
}

std::string see_help(const Command& command) { return fmt::format("see `tally {} --help`", command.name); }

// CLI11 finds the mistakes, but its messages give no way out.
std::string explain(const CLI::ParseError& error, const CLI::App& app, const Command& command,
                    const std::vector<std::string>& words) {
  std::vector<std::string> known;
  for (const Option& option : command.options) {
    if (!is_positional(option)) std::ranges::move(spellings(option), std::back_inserter(known));
  }
  std::vector<std::string> extras = app.remaining();
  std::erase(extras, "--");
  for (const std::string& word : extras) {
    if (word.size() < 2 || word[0] != '-') continue;
    const std::string name = word.substr(0, word.find('='));
    return fmt::format("`tally {}` has no option {}; {}", command.name, name,
                       suggestion(name, known, see_help(command)));
  }
  if (!extras.empty()) return fmt::format("'{}' is one argument too many; write `{}`", extras[0], synopsis(command));
  for (const Option& option : command.options) {
    const std::vector<std::string> names = spellings(option);
    if (error.get_name() == "ArgumentMismatch" && takes_value(option) && std::ranges::count(names, words.back()) > 0) {
      return fmt::format("{} needs a value, as in `{}`; {}", words.back(), with_value(words.back(), option),
                         see_help(command));
    }
    const CLI::results_t& values = app.get_option(names.front())->results();
    if (error.get_name() == "RequiredError" && option.required && values.empty()) {
      return fmt::format("{} is required; write `{}`", names.front(), synopsis(command));
    }
    if (!option.choices.empty() && !values.empty() && std::ranges::count(option.choices, values.front()) == 0) {
      return fmt::format("{} cannot be '{}'; {}", names.back(), values.front(),
                         suggestion(values.front(), option.choices, "give one of " + joined(option.choices, ", ")));
    }
  }
  return fmt::format("{}; {}", error.what(), see_help(command));
}

// The index at which the program to run starts, or at which `--` stands before it.
size_t find_program_start(const CLI::App& app, const std::vector<std::string>& words) {
  size_t i = 0;
  for (; i < words.size() && words[i] != "--" && words[i].starts_with('-'); i++) {
    const CLI::Option* option = app.get_option_no_throw(words[i]);
    if (option != nullptr && option->get_items_expected_max() > 0) i++;
  }
  return std::min(i, words.size());
}

int parse_and_run(const Command& command, std::vector<std::string> words) {
  const std::string name = "tally " + command.name;
  CLI::App app(command.summary, name);
  describe(app, command);
  if (command.program != nullptr) {
    const auto start = words.begin() + static_cast<long>(find_program_start(app, words));
    command.program->assign(start + (start != words.end() && *start == "--" ? 1 : 0), words.end());
    words.erase(start, words.end());
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", command_help(command));
    return 0;
  } catch (const CLI::ParseError& error) {
    throw Error(explain(error, app, command, words));
  }
  if (command.program != nullptr && command.program->empty()) fail("no command to run; write `{} -- CMD...`", name);
  return command.run();
}

// A command that runs a program must outlive the reader of its stderr, as in `tally record -- make 2>&1 | head`. Unlike
// SIG_IGN, a handler is not passed on to that program. The other commands map binaries and sources, and reading a
// mapped file that was cut short raises SIGBUS.
void prepare_signals(const Command& command) {
  if (command.program != nullptr) {
    if (std::signal(SIGPIPE, [](int) {}) == SIG_IGN) std::signal(SIGPIPE, SIG_IGN);
    return;
  }
  std::signal(SIGBUS, [](int) {
    constexpr std::string_view kMessage = "tally: a binary or source file was cut short while it was being read\n";
    std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    TemporaryPath::remove_all();
    _exit(2);
  });
}

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command != commands.end()) return *command;
  if (name.starts_with('-')) fail("'{}' is not a command; options go after one, as in `tally record --stacks`", name);
  std::vector<std::string> names{"--help", "--include-dir", "--version"};
  for (const Command& known : commands) names.push_back(known.name);
  const std::string way_out =
      find_program(name) ? fmt::format("to profile it, write `tally record -- {}`", name) : "see `tally --help`";
  fail("'{}' is not a command; {}", name, suggestion(name, names, way_out));
}

}  // namespace

int run_command_line(const std::vector<Command>& commands, int argc, char** argv) {
  const std::string first = argc > 1 ? argv[1] : "";
  int failure_status = 2;
  try {
    int status = 0;
    if (first == "--version") {
      fmt::print("tally {}\n", TALLY_VERSION);
    } else if (first == "--include-dir") {
      fmt::print("{}\n", installed_file("../../include"));
    } else if (first == "--help" || first == "-h" || first == "help") {
      fmt::print("{}", argc > 2 ? command_help(find_command(commands, argv[2])) : overview(commands));
    } else if (first.empty()) {
      fmt::print(stderr, "{}", overview(commands));
      return failure_status;
    } else {
      const Command& command = find_command(commands, first);
      failure_status = command.failure_status;
      prepare_signals(command);
      status = parse_and_run(command, {argv + 2, argv + argc});
    }
    if (std::fflush(stdout) != 0) fail_with_errno("cannot write the output");
    return status;
  } catch (const Error& error) {
    tell_user(error.what());
    return error.exit_status() != 0 ? error.exit_status() : failure_status;
  } catch (const std::bad_alloc&) {
    tell_user("out of memory");
  } catch (const std::exception& error) {
    tell_user(error.what());
  }
  return failure_status;
}

}  // namespace tally::cli

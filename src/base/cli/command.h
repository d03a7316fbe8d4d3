// A subcommand as plain data, from which the parser, the help, the man page and the completions are made.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/support/integers.h"

namespace tally::cli {

struct Option {
  // "-o,--output" or "--stacks"; a bare word such as "FILE" is positional.
  std::string names;
  // A bool is a flag. A vector may be given many times, or takes all remaining positional arguments.
  std::variant<bool*, std::string*, u64*, std::optional<u64>*, double*, std::vector<std::string>*> target;
  std::string help;
  std::string value_name;  // as in "--top N"
  std::vector<std::string> choices;
  bool required = false;
  bool positive = false;  // refuses zero; numbers are never negative
};

struct Example {
  std::string command;
  std::string purpose;
};

struct Command {
  std::string name;
  std::string summary;
  std::string description;
  std::vector<Option> options;  // their targets live in state that `run` owns
  std::vector<Example> examples;
  // If set, receives the program to run: everything from `--` or from the first word that is no option.
  std::vector<std::string>* program = nullptr;
  int failure_status = 2;
  std::function<int()> run;  // returns the exit status
};

// Parses the command line, runs the chosen command, and turns a failure into one line and an exit status.
int run_command_line(const std::vector<Command>& commands, int argc, char** argv);

}  // namespace tally::cli

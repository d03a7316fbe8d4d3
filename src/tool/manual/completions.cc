// Each shell completes commands, options, the choices of an option, paths, and the program to record.
#include <fmt/core.h>

#include "base/cli/help.h"
#include "base/support/text.h"
#include "tool/manual/manual.h"

namespace tally::manual {
namespace {

using cli::joined;

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    result += c == '\n' ? ' ' : c;
  }
  return result;
}

bool takes_path(const cli::Option& option) {
  const bool is_text = std::holds_alternative<std::string*>(option.target) || cli::is_repeatable(option);
  return is_text && option.choices.empty() && option.value_name != "GLOB";
}

constexpr std::string_view kBashFrame = R"(_tally() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} options= with_value= runs_program= choices= i
  local previous=${{COMP_WORDS[COMP_CWORD - 1]}}
  # bash splits --by=line at the equals sign.
  if [[ $current == = ]]; then
    current=
  elif [[ $previous == = ]]; then
    previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  fi
  COMPREPLY=()
  if [[ $COMP_CWORD == 1 || ${{COMP_WORDS[1]}} == help ]]; then
    mapfile -t COMPREPLY < <(compgen -W '{} --help --version' -- "$current")
    return
  fi
  case ${{COMP_WORDS[1]}} in
{}  esac

  # The program to run starts after --, or at the first word that is no option.
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${{COMP_WORDS[i]}} == -- || ${{COMP_WORDS[i]}} != -* ]] && break
    [[ " $with_value " == *" ${{COMP_WORDS[i]}} "* ]] && ((i++))
    [[ ${{COMP_WORDS[i]}} == = ]] && ((i++))
  done
  if [[ $runs_program ]] && ((i < COMP_CWORD)); then
    [[ $i == $((COMP_CWORD - 1)) && $previous == -- ]] && mapfile -t COMPREPLY < <(compgen -c -- "$current")
  elif [[ " $with_value " == *" $previous "* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
  elif [[ $current == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options --help" -- "$current")
  elif [[ $runs_program ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$current")
  fi
  return 0
}}
complete -o default -F _tally tally
)";

std::string bash_case(const cli::Command& command) {
  std::vector<std::string> options;
  std::vector<std::string> with_value;
  std::string choices;
  for (const cli::Option& option : command.options) {
    if (cli::is_positional(option)) continue;
    for (const std::string& name : cli::spellings(option)) {
      options.push_back(name);
      if (cli::takes_value(option)) with_value.push_back(name);
      if (option.choices.empty()) continue;
      choices += fmt::format("      [[ $previous == {} ]] && choices='{}'\n", name, joined(option.choices, " "));
    }
  }
  return fmt::format("    {})\n      options='{}'\n      with_value='{}'\n{}{}      ;;\n", command.name,
                     joined(options, " "), joined(with_value, " "),
                     command.program != nullptr ? "      runs_program=yes\n" : "", choices);
}

constexpr std::string_view kZshFrame = R"(#compdef tally
if (( CURRENT == 2 )) || [[ $words[2] == help ]]; then
  local -a subcommands=(
{}  )
  _describe command subcommands
  return
fi
shift words
(( CURRENT-- ))
case $words[1] in
{}esac
)";

std::vector<std::string> zsh_specifications(const cli::Option& option) {
  const char* repeat = cli::is_repeatable(option) ? "*" : "";
  if (cli::is_positional(option)) return {fmt::format("{}:{}:_files", repeat, option.names)};
  std::string action = takes_path(option) ? "_files" : " ";
  if (!option.choices.empty()) action = "(" + joined(option.choices, " ") + ")";
  const std::string value = cli::takes_value(option) ? fmt::format(":{}:{}", option.value_name, action) : "";
  std::vector<std::string> specifications;
  for (const std::string& name : cli::spellings(option)) {
    const char* equals = cli::takes_value(option) && name.starts_with("--") ? "=" : "";
    specifications.push_back(fmt::format("{}{}{}[{}]{}", repeat, name, equals, escaped(option.help, "\\[]:"), value));
  }
  return specifications;
}

std::string zsh_case(const cli::Command& command) {
  const bool runs_program = command.program != nullptr;
  std::vector<std::string> words = {runs_program ? "_arguments -S -A '-*'" : "_arguments -S",
                                    "'--help[Print the help]'"};
  for (const cli::Option& option : command.options) {
    for (const std::string& specification : zsh_specifications(option)) words.push_back(shell_quote(specification));
  }
  if (runs_program) words.emplace_back("'*:::program:_normal'");
  return fmt::format("  {})\n    {}\n    ;;\n", command.name, joined(words, " \\\n      "));
}

constexpr std::string_view kFishFrame = R"(function __tally_using
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]; and not contains -- -- $words
end

function __tally_program
    set -l words (commandline -opc) (commandline -ct)
    complete -C (string join ' ' -- (string escape -n -- $words[(math (contains -i -- -- $words) + 1)..]))
end

complete -c tally -n 'contains -- -- (commandline -opc)' -f -a '(__tally_program)'
complete -c tally -n __fish_use_subcommand -l version -d 'Print the version'
complete -c tally -n 'not contains -- -- (commandline -opc)' -s h -l help -d 'Print the help'
)";

std::string fish_description(std::string_view text) { return " -d '" + escaped(text, "\\'") + "'\n"; }

std::string fish_lines(const cli::Command& command) {
  std::string text = "complete -c tally -n __fish_use_subcommand -f -a " + command.name;
  text += fish_description(command.summary);
  for (const cli::Option& option : command.options) {
    if (cli::is_positional(option)) continue;
    text += fmt::format("complete -c tally -n '__tally_using {}'", command.name);
    for (const std::string& name : cli::spellings(option)) {
      text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
    }
    if (cli::takes_value(option)) text += takes_path(option) ? " -r" : " -x";
    if (!option.choices.empty()) text += " -a '" + joined(option.choices, " ") + "'";
    text += fish_description(option.help);
  }
  return text;
}

}  // namespace

std::string bash_completions(const Commands& commands) {
  std::vector<std::string> names;
  std::string cases;
  for (const cli::Command& command : commands) {
    names.push_back(command.name);
    cases += bash_case(command);
  }
  return fmt::format(kBashFrame, joined(names, " "), cases);
}

std::string zsh_completions(const Commands& commands) {
  std::string names;
  std::string cases;
  for (const cli::Command& command : commands) {
    names += "    " + shell_quote(command.name + ":" + command.summary) + "\n";
    cases += zsh_case(command);
  }
  return fmt::format(kZshFrame, names, cases);
}

std::string fish_completions(const Commands& commands) {
  std::string text(kFishFrame);
  for (const cli::Command& command : commands) text += "\n" + fish_lines(command);
  return text;
}

}  // namespace tally::manual

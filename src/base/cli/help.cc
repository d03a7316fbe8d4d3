#include "base/cli/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace tally::cli {
namespace {

constexpr size_t kWidth = 80;
constexpr size_t kOptionColumn = 26;
constexpr size_t kCommandColumn = 14;

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(text, words, separators);
  return {words.begin(), words.end()};
}

// `head`, then `text` filled into the lines from `column` on.
std::string paragraph(const std::string& head, std::string_view text, size_t column) {
  std::string done;
  std::string line = head;
  const auto end_line = [&] {
    done += line + '\n';
    line.clear();
  };
  if (!head.empty() && head.size() + 2 > column) end_line();
  for (const std::string& word : split(text, " \n")) {
    if (line.size() > column && line.size() + 1 + word.size() > kWidth) end_line();
    line.resize(line.size() > column ? line.size() + 1 : column, ' ');
    line += word;
  }
  end_line();
  return done;
}

}  // namespace

std::string joined(const std::vector<std::string>& words, std::string_view separator) {
  return fmt::to_string(fmt::join(words, separator));
}

bool is_positional(const Option& option) { return !option.names.starts_with('-'); }

bool takes_value(const Option& option) { return !std::holds_alternative<bool*>(option.target); }

bool is_repeatable(const Option& option) { return std::holds_alternative<std::vector<std::string>*>(option.target); }

std::vector<std::string> spellings(const Option& option) { return split(option.names, ","); }

std::string with_value(const std::string& name, const Option& option) {
  if (!takes_value(option)) return name;
  return fmt::format("{} {}", name, option.value_name.empty() ? "VALUE" : option.value_name);
}

std::string label(const Option& option) {
  if (is_positional(option)) return option.names;
  return with_value(joined(spellings(option), ", "), option);
}

std::string explanation(const Command& command, const Option& option) {
  const std::string said = option.help + " " + command.description;
  const auto is_named = [&](const std::string& choice) { return said.find(choice) != std::string::npos; };
  if (std::ranges::all_of(option.choices, is_named)) return option.help;

  return fmt::format("{}. One of: {}", option.help, joined(option.choices, ", "));
}

std::vector<std::string> passages(const Command& command) {
  std::vector<std::string> pieces;
  for (const std::string& line : split(command.description, "\n")) {
    if (pieces.empty() || line.starts_with(' ') || pieces.back().starts_with(' ')) {
      pieces.push_back(line);
    } else {
      pieces.back() += " " + line;
    }
  }
  return pieces;
}

std::string synopsis(const Command& command) {
  std::string required;
  std::string positional;
  for (const Option& option : command.options) {
    if (is_positional(option)) {
      const std::string name = option.names + (is_repeatable(option) ? "..." : "");
      positional += option.required ? " " + name : " [" + name + "]";
    } else if (option.required) {
      required += " " + with_value(spellings(option).front(), option);
    }
  }
  return fmt::format("tally {} [OPTIONS]{}{}{}", command.name, required, positional,
                     command.program != nullptr ? " -- CMD..." : "");
}

std::string command_help(const Command& command) {
  std::string text = paragraph("", command.summary + ".", 0) + "\nUsage: " + synopsis(command) + "\n";
  if (!command.description.empty()) text += "\n";
  for (const std::string& piece : passages(command))
    text += piece.starts_with(' ') ? piece + "\n" : paragraph("", piece, 0);
  std::string arguments;
  std::string options;
  for (const Option& option : command.options) {
    (is_positional(option) ? arguments : options) +=
        paragraph("  " + label(option), explanation(command, option), kOptionColumn);
  }
  if (!arguments.empty()) text += "\nArguments:\n" + arguments;
  text += "\nOptions:\n" + options + paragraph("  -h, --help", "Print this help", kOptionColumn) + "\nExamples:\n";
  for (const Example& example : command.examples) {
    text += "  " + example.command + "\n" + paragraph("", example.purpose, 6);
  }
  return text;
}

std::string overview(const std::vector<Command>& commands) {
  std::string text = fmt::format("tally: {}.\n\n", kPurpose);
  text +=
      "Usage: tally COMMAND [OPTIONS]\n       tally --version\n       tally --include-dir   (the folder of "
      "<tally.h>)\n\nCommands:\n";
  for (const Command& command : commands) text += paragraph("  " + command.name, command.summary, kCommandColumn);
  return text + "\nStart with `tally record -- CMD...`, then `tally report`.\n" +
         "`tally COMMAND --help` has each command's options and examples.\n";
}

}  // namespace tally::cli

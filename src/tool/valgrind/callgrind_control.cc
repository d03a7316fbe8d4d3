#include <algorithm>
#include <map>
#include <sstream>

#include "base/support/error.h"
#include "native/record/control.h"
#include "tool/valgrind/stand_in.h"

namespace tally::valgrind {
namespace {

using abi::Step;

struct Arguments {
  Step step = Step::list;
  std::string name;
  std::vector<std::string> targets;  // process ids, or parts of commands
};

Arguments parse_control(const std::vector<std::string>& words) {
  Arguments arguments;
  for (size_t i = 0; i < words.size(); i++) {
    const std::string name = words[i].substr(0, words[i].find('='));
    std::string value = words[i].substr(std::min(name.size() + 1, words[i].size()));
    if (name == "-z" || name == "--zero") {
      arguments.step = Step::zero;
    } else if (name == "-d" || name == "--dump") {
      arguments = {Step::dump, value, arguments.targets};
    } else if (name == "-i" || name == "--instr") {
      if (value.empty() && i + 1 < words.size()) value = words[++i];
      if (value != "on" && value != "off") fail("{} takes on or off, not '{}'", name, value);
      arguments.step = value == "on" ? Step::start : Step::stop;
    } else if (!name.starts_with('-')) {
      arguments.targets.push_back(words[i]);
    } else if (name != "-s" && name != "--stat" && name != "-l" && name != "--long") {
      fail("tally's callgrind_control cannot honour the option {}", words[i]);
    }
  }
  return arguments;
}

// Each line is "PID 123: command".
std::map<u32, std::string> list_processes(const std::vector<std::string>& targets) {
  std::map<u32, std::string> processes;
  for (const MappedFile& list : record::control({.is_for_stand_in = true})) {
    std::istringstream lines{std::string(to_text(list.bytes()))};
    for (std::string line; std::getline(lines, line);) {
      std::string word;
      std::string program;
      u32 process = 0;
      std::istringstream(line) >> word >> process >> word >> program;
      const auto is_meant = [&](const std::string& target) {
        return target == std::to_string(process) || target == program || target == base_name(program);
      };
      if (targets.empty() || std::ranges::any_of(targets, is_meant)) processes[process] = line;
    }
  }
  return processes;
}

}  // namespace

int run_as_callgrind_control(const std::vector<std::string>& words) {
  const Arguments arguments = parse_control(words);
  const std::map<u32, std::string> processes = list_processes(arguments.targets);
  if (processes.empty() && !arguments.targets.empty())
    fail("no callgrind task has the id or name '{}'", arguments.targets[0]);
  if (processes.empty()) fmt::print("No active callgrind runs detected.\n");
  for (const auto& [process, line] : processes) {
    fmt::print("{}\n", line);
    if (arguments.step == Step::list) continue;
    record::control({arguments.step, process, true, arguments.name});
    fmt::print("  OK.\n");
  }
  return 0;
}

}  // namespace tally::valgrind

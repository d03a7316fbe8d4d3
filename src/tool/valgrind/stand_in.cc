#include "tool/valgrind/stand_in.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/text.h"
#include "profile/model/query.h"
#include "tool/valgrind/part_writer.h"

namespace tally::valgrind {
namespace {

void write_all(int file, std::string_view text, const std::string& name) {
  for (ssize_t written = 0; !text.empty(); text.remove_prefix(written)) {
    written = write(file, text.data(), text.size());
    if (written < 0) fail_with_errno(fmt::format("cannot write {}", name));
  }
}

// Writes the output files, and the lines that valgrind prints.
class Reporter {
 public:
  explicit Reporter(const Options& options) : options_(options), events_(options) {}

  // Before the program starts, so that a file that cannot be written wastes no run.
  void begin(u64 process, const std::vector<std::string>& command) {
    if (!totals_.try_emplace(process, events_.names().size()).second) return;
    append(expand(options_.out_file, process), "");
    if (!options_.log_file.empty()) append(expand(options_.log_file, process), "");
    if (options_.is_quiet) return;
    log(process, fmt::format("{}, as tally {} stands in for it", options_.is_callgrind ? "Callgrind" : "Cachegrind",
                             TALLY_VERSION));
    log(process, printable(fmt::format("Command: {}", fmt::join(command, " "))));
    if (!options_.log_file.empty()) log(process, fmt::format("Parent PID: {}", getppid()));
    log(process, "");
  }

  void write(std::span<record::Part> parts) {
    const u64 process = parts[0].process;
    begin(process, parts[0].command);
    const bool is_last = parts[0].is_last;
    std::set<std::string> warnings;
    // Cachegrind knows no dumps.
    for (record::Part& part : is_last || options_.is_callgrind ? parts : parts.first(0)) {
      std::string path = expand(options_.out_file, process);
      if (!options_.combines_dumps && !is_last) path += fmt::format(".{}", part.number);
      if (!options_.combines_dumps && part.thread != 0) path += fmt::format("-{:02}", part.thread);
      const bool is_first = !options_.combines_dumps || started_.insert(path).second;
      if (is_first) opened_.erase(path);
      const WrittenPart written = write_part(part, options_, is_first);
      append(path, written.text);
      std::ranges::transform(totals_[process], written.totals, totals_[process].begin(), std::plus());
      for (const Gap& gap : part.profile.gaps) {
        if (spoils_totals(part.profile, gap)) warnings.insert(printable(describe(part.profile, gap)));
      }
    }
    for (const std::string& warning : warnings) log(process, "Warning: " + warning);
    if (is_last && !options_.is_quiet) summarize(process);
    if (is_last) totals_.erase(process);
  }

 private:
  // A file is emptied the first time.
  void append(const std::string& path, std::string_view text) {
    const int mode = opened_.insert(path).second ? O_TRUNC : O_APPEND;
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | mode, 0600));
    if (!file) fail_with_errno(fmt::format("cannot write {}", path));
    write_all(file.get(), text, path);
  }

  void log(u64 process, const std::string& text) {
    const std::string line = fmt::format("=={}== {}\n", process, text);
    if (!options_.log_file.empty()) return append(expand(options_.log_file, process), line);
    std::ignore = ::write(static_cast<int>(options_.log_descriptor), line.data(), line.size());
  }

  void summarize(u64 process) {
    const std::vector<std::string>& names = events_.names();
    const std::vector<u64>& totals = totals_[process];
    const auto show = [&](std::string_view label, std::initializer_list<std::string_view> events) {
      u64 sum = 0;
      for (const std::string_view event : events) {
        const auto found = std::ranges::find(names, event);
        if (found == names.end()) return;
        sum += totals[found - names.begin()];
      }
      log(process, fmt::format("{:15}{}", label, with_separators(sum)));
    };
    log(process, "");
    if (options_.is_callgrind) {
      log(process, fmt::format("Events    : {}", fmt::join(names, " ")));
      log(process, fmt::format("Collected : {}", fmt::join(totals, " ")));
      log(process, "");
    }
    show("I   refs:", {"Ir"});
    show("I1  misses:", {"I1mr"});
    show("LLi misses:", {"ILmr"});
    show("D   refs:", {"Dr", "Dw"});
    show("D1  misses:", {"D1mr", "D1mw"});
    show("LLd misses:", {"DLmr", "DLmw"});
    show("LL refs:", {"I1mr", "D1mr", "D1mw"});
    show("LL misses:", {"ILmr", "DLmr", "DLmw"});
    show("Branches:", {"Bc", "Bi"});
    show("Mispredicts:", {"Bcm", "Bim"});
  }

  const Options& options_;
  Events events_;
  std::set<std::string> opened_;
  std::set<std::string> started_;           // combined files that have their header
  std::map<u64, std::vector<u64>> totals_;  // by process
};

}  // namespace

int run_as_valgrind(const std::vector<std::string>& words) {
  Options options = parse(words);
  if (options.wants_version) {
    // The release whose defaults and files are followed.
    fmt::print("valgrind-3.19.0.tally-{}\n", TALLY_VERSION);
    return 0;
  }
  Reporter reporter(options);
  options.stand_in.begin = [&] { reporter.begin(getpid(), options.recording.settings.command); };
  options.stand_in.write = [&](std::span<record::Part> parts) { reporter.write(parts); };
  options.stand_in.kept_descriptor = static_cast<int>(options.log_descriptor);
  record::record_in_place(options.recording, options.stand_in);
}

}  // namespace tally::valgrind

#include "tool/valgrind/options.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

#include "base/support/error.h"
#include "base/support/text.h"
#include "native/record/cache_geometry.h"

namespace tally::valgrind {
namespace {

// These tune valgrind's own machinery, or concern errors, which neither tool reports. No count depends on them.
constexpr std::string_view kWithoutEffect[] = {"-v",
                                               "--verbose",
                                               "--error-exitcode",
                                               "--error-limit",
                                               "--fair-sched",
                                               "--smc-check",
                                               "--vgdb",
                                               "--vgdb-prefix",
                                               "--num-callers",
                                               "--max-threads",
                                               "--max-stackframe",
                                               "--read-inline-info",
                                               "--read-var-info",
                                               "--compress-pos",
                                               "--run-libc-freeres",
                                               "--run-cxx-freeres",
                                               "--child-silent-after-fork",
                                               "--sigill-diagnostics",
                                               "--vex-guest-chase",
                                               "--keep-debuginfo",
                                               "--valgrind-stacksize"};

// These may only have the value that says what tally does anyway.
constexpr std::pair<std::string_view, std::string_view> kFixed[] = {
    {"--demangle", "yes"},       {"--collect-jumps", "no"}, {"--collect-bus", "no"},     {"--dump-bb", "no"},
    {"--dump-every-bb", "0"},    {"--cacheuse", "no"},      {"--simulate-hwpref", "no"}, {"--simulate-wb", "no"},
    {"--separate-callers", "0"}, {"--separate-recs", "1"},  {"--time-stamp", "no"},      {"--compress-mangled", "no"}};

void add_words(std::istream&& text, std::vector<std::string>& words) {
  words.insert(words.end(), std::istream_iterator<std::string>(text), {});
}

std::vector<std::string> default_words() {
  std::vector<std::string> words;
  if (const char* home = std::getenv("HOME")) add_words(std::ifstream(fmt::format("{}/.valgrindrc", home)), words);
  if (const char* setting = std::getenv("VALGRIND_OPTS")) add_words(std::istringstream(setting), words);
  // Another user must not choose which files are written.
  if (struct stat status{};
      stat(".valgrindrc", &status) == 0 && status.st_uid == geteuid() && (status.st_mode & S_IWOTH) == 0) {
    add_words(std::ifstream(".valgrindrc"), words);
  }
  return words;
}

class Parser {
 public:
  explicit Parser(std::string tool) : tool_(std::move(tool)) {
    options_.is_callgrind = tool_ == "callgrind";
    options_.shows_caches = !options_.is_callgrind;
    options_.out_file = tool_ + ".out.%p";
  }

  void take(std::string word) {
    // As in --memcheck:leak-check=full, which only that tool heeds.
    if (const size_t colon = word.find(':'); colon < word.find('=') && word.starts_with("--")) {
      if (word.substr(2, colon - 2) != tool_) return;
      word.erase(2, colon - 1);
    }
    const std::string name = word.substr(0, word.find('='));
    const std::string value = word.substr(std::min(name.size() + 1, word.size()));
    if (take_shared(name, value) || (options_.is_callgrind && take_callgrinds(name, value))) return;
    const bool is_as_fixed =
        std::ranges::count(kFixed, std::pair<std::string_view, std::string_view>(name, value)) != 0;
    if (!is_as_fixed && std::ranges::count(kWithoutEffect, name) == 0)
      fail("tally's {} cannot honour the option {}", tool_, word);
  }

  Options finish(std::vector<std::string> command) && {
    record::Options& recording = options_.recording;
    recording.settings.command = std::move(command);
    recording.settings.keeps_arguments_flag = recording.is_stand_in = true;
    recording.style.has_stacks = recording.counts_updates_as_writes = options_.is_callgrind;
    recording.is_paused = !counts_at_start_;
    recording.measures_time = options_.shows_system_calls;
    if (!follows_children_) recording.skipped = {"*"};
    // With branches alone, valgrind still checks the caches' shapes.
    if (options_.shows_caches || options_.shows_branches) record::use_cache_model(shapes_, recording);
    return std::move(options_);
  }

 private:
  static bool set(const std::map<std::string_view, bool*>& switches, const std::string& name,
                  const std::string& value) {
    const auto found = switches.find(name);
    if (found == switches.end()) return false;
    if (value != "yes" && value != "no") fail("{} takes yes or no, not '{}'", name, value);
    *found->second = value == "yes";
    return true;
  }

  bool take_shared(const std::string& name, const std::string& value) {
    const std::string out_file = fmt::format("--{}-out-file", tool_);
    const std::map<std::string_view, std::string*> texts = {
        {out_file, &options_.out_file}, {"--log-file", &options_.log_file},
        {"--I1", &shapes_.fetch},       {"--D1", &shapes_.data},
        {"--LL", &shapes_.last},        {"--L2", &shapes_.last}};
    if (const auto text = texts.find(name); text != texts.end()) {
      if (value.empty()) fail("{} needs a value", name);
      *text->second = value;
    } else if (name == "-q" || name == "--quiet") {
      options_.is_quiet = true;
    } else if (name == "--log-fd") {
      options_.log_descriptor = parse_size(value);
    } else if (name == "--trace-children-skip") {
      std::istringstream globs(value);
      for (std::string glob; std::getline(globs, glob, ',');) options_.recording.skipped.push_back(glob);
    } else {
      return name == "--tool" || set({{"--trace-children", &follows_children_},
                                      {"--cache-sim", &options_.shows_caches},
                                      {"--simulate-cache", &options_.shows_caches},
                                      {"--branch-sim", &options_.shows_branches},
                                      {"--instr-atstart", &counts_at_start_},
                                      {"--instr-at-start", &counts_at_start_}},
                                     name, value);
    }
    return true;
  }

  bool take_callgrinds(const std::string& name, const std::string& value) {
    const std::map<std::string_view, u64> units = {
        {"no", 0}, {"yes", 1'000'000}, {"msec", 1'000'000}, {"usec", 1000}, {"nsec", 1}};
    if (name == "--toggle-collect") {
      options_.recording.region_globs.push_back(value);
      options_.stand_in.collects_at_start = false;
    } else if (name == "--collect-systime" && units.contains(value)) {
      options_.system_time_unit = units.at(value);
      options_.shows_system_calls = value != "no";
      options_.shows_system_cpu = value == "nsec";
    } else {
      return set({{"--collect-atstart", &options_.stand_in.collects_at_start},
                  {"--separate-threads", &options_.stand_in.separates_threads},
                  {"--compress-strings", &options_.compresses_strings},
                  {"--dump-instr", &options_.dumps_instructions},
                  {"--dump-line", &options_.dumps_lines},
                  {"--combine-dumps", &options_.combines_dumps},
                  {"--skip-plt", &options_.skips_stubs}},
                 name, value);
    }
    return true;
  }

  std::string tool_;
  Options options_;
  record::CacheShapes shapes_;
  bool counts_at_start_ = true;
  bool follows_children_ = false;
};

}  // namespace

Options parse(const std::vector<std::string>& words) {
  const auto program =
      std::ranges::find_if(words, [](const std::string& word) { return !word.starts_with('-') || word == "--"; });
  std::vector<std::string> given = default_words();
  given.insert(given.end(), words.begin(), program);
  if (std::ranges::count(given, "--version") != 0) return {.wants_version = true};

  std::string tool = "memcheck";
  for (const std::string& word : given) {
    if (word.starts_with("--tool=")) tool = word.substr(word.find('=') + 1);
  }
  if (tool != "callgrind" && tool != "cachegrind") {
    fail("tally stands in for --tool=callgrind and --tool=cachegrind, not for --tool={}; use valgrind itself for that",
         tool);
  }
  Parser parser(tool);
  for (const std::string& word : given) parser.take(word);
  std::vector<std::string> command(program != words.end() && *program == "--" ? program + 1 : program, words.end());
  if (command.empty()) fail("no program is given");
  return std::move(parser).finish(std::move(command));
}

std::string expand(std::string_view pattern, u64 process) {
  std::string text;
  for (std::string_view rest = pattern; !rest.empty();) {
    size_t length = rest[0] == '%' ? 2 : 1;
    if (rest.starts_with("%p")) {
      text += std::to_string(process);
    } else if (rest.starts_with("%q{") && rest.find('}') != std::string_view::npos) {
      length = rest.find('}') + 1;
      const std::string name(rest.substr(3, length - 4));
      const char* value = std::getenv(name.c_str());
      if (value == nullptr) fail("the file name {} needs the variable {}, which is not set", pattern, name);
      text += value;
    } else if (rest[0] != '%' || rest.starts_with("%%")) {
      text += rest[0];
    } else {
      fail("in the file name {}, % must be followed by p, q{{NAME}} or %", pattern);
    }
    rest.remove_prefix(length);
  }
  return text;
}

}  // namespace tally::valgrind

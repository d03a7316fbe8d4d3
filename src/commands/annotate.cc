#include <sys/stat.h>

#include <cerrno>
#include <memory>

#include "annotate/file_names.h"
#include "annotate/text.h"
#include "commands/commands.h"
#include "load/load.h"
#include "names/names.h"
#include "support/error.h"

namespace tally {
namespace {

constexpr u64 kDefaultTop = 5;
constexpr u64 kUnset = ~u64{0};

struct Arguments {
  std::string file;
  std::string binary;
  std::string output;
  std::string output_folder;
  std::string syntax = "intel";
  annotate::Choice choice{.top = kUnset};
  annotate::TextOptions text;
  symbols::SearchOptions search;
};

Profile load_subject(Arguments& arguments) {
  if (!arguments.binary.empty() && arguments.file.empty())
    return annotate::profile_of_binary(arguments.binary, arguments.search);
  Profile profile = load_profile(arguments.file);
  if (!arguments.binary.empty()) arguments.choice.module = annotate::bind_binary(profile, arguments.binary).path;
  symbols::name_functions(profile, arguments.search);
  return profile;
}

void write_one_file(annotate::TextAnnotator& annotator, const annotate::Selection& selection, const std::string& path) {
  OutputFile output(path.empty() ? "-" : path);
  for (const annotate::Chosen& chosen : selection.functions) {
    if (&chosen != selection.functions.data()) output.write("\n\n");
    output.write(annotator.annotate(chosen));
  }
  output.commit();
}

void write_folder(annotate::TextAnnotator& annotator, const annotate::Selection& selection, const std::string& folder) {
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    if (mkdir(folder.substr(0, end).c_str(), 0777) != 0 && errno != EEXIST) fail_with_errno("cannot make " + folder);
  }
  annotate::FileNames names;
  for (const annotate::Chosen& chosen : selection.functions) {
    OutputFile output(folder + '/' + names.next(function_name(chosen.function)));
    output.write(annotator.annotate(chosen));
    output.commit();
  }
}

int run(Arguments& arguments) {
  if (!arguments.output.empty() && !arguments.output_folder.empty()) fail("give -o or --output-dir, not both");
  if (arguments.text.source_only && (arguments.text.unwind || arguments.text.instrumented)) {
    fail("--source shows no instructions; leave out either it, or --unwind and --instrumented");
  }
  arguments.text.syntax = disasm::syntax_named(arguments.syntax);
  const Profile profile = load_subject(arguments);
  if (arguments.choice.top == kUnset)
    arguments.choice.top = arguments.choice.functions.empty() && profile.runs > 0 ? kDefaultTop : 0;

  symbols::Binaries binaries(profile, arguments.search);
  const annotate::Selection selection = annotate::choose_functions(profile, binaries, arguments.choice);
  for (const annotate::Chosen& chosen : selection.functions) {
    if (symbols::has_file(profile.modules[chosen.module])) binaries.require(chosen.module);
  }
  annotate::TextAnnotator annotator(profile, binaries, selection.functions, arguments.text);
  if (arguments.output_folder.empty()) {
    write_one_file(annotator, selection, arguments.output);
  } else {
    write_folder(annotator, selection, arguments.output_folder);
  }
  for (const std::string& advice : annotator.advice()) tell_user(advice);
  if (selection.left_out > 0) {
    tell_user(fmt::format("left out {} more functions; use --function GLOB, or --top 0 for all", selection.left_out));
  }
  return 0;
}

}  // namespace

cli::Command annotate_command() {
  const auto arguments = std::make_shared<Arguments>();
  cli::Command command{
      .name = "annotate",
      .summary = "Show disassembly and source with counts",
      .description =
          "For each function: its frame, its instructions under their source lines and inlined calls, with\n"
          "blocks, loops, taken branches and call targets, and its statistics.",
      .options = {{.names = "FILE", .target = &arguments->file, .help = "The profile (default profile.tally)"},
                  {.names = "--function",
                   .target = &arguments->choice.functions,
                   .help = "Functions by name, symbol or address (repeatable)",
                   .value_name = "GLOB"},
                  {.names = "--module",
                   .target = &arguments->choice.module,
                   .help = "Only functions of these modules",
                   .value_name = "GLOB"},
                  {.names = "--top",
                   .target = &arguments->choice.top,
                   .help = "The N hottest, or 0 for all (default 5; with --function, all)",
                   .value_name = "N"},
                  {.names = "--binary",
                   .target = &arguments->binary,
                   .help = "Annotate this file; with no FILE, without counts",
                   .value_name = "ELF"},
                  {.names = "-o,--output",
                   .target = &arguments->output,
                   .help = "Write one file instead of stdout",
                   .value_name = "FILE"},
                  {.names = "--output-dir",
                   .target = &arguments->output_folder,
                   .help = "Write a file for each function",
                   .value_name = "DIR"},
                  {.names = "--source", .target = &arguments->text.source_only, .help = "Show source lines only"},
                  {.names = "--syntax",
                   .target = &arguments->syntax,
                   .help = "For x86-64: intel (default) or att",
                   .value_name = "NAME",
                   .choices = {"intel", "att"}},
                  {.names = "--unwind",
                   .target = &arguments->text.unwind,
                   .help = "Add the unwind rule at each call, and the exception table"},
                  {.names = "--instrumented",
                   .target = &arguments->text.instrumented,
                   .help = "Show the code that tally generates, and why each part is there"}},
      .examples = {{"tally annotate", "The five hottest functions."},
                   {"tally annotate --function 'parse*' --source", "Counts for each source line."},
                   {"tally annotate --binary ./app --function main", "Read a function with no profile."}},
      .run = [arguments] { return run(*arguments); }};
  symbols::add_search_options(command.options, arguments->search);
  return command;
}

}  // namespace tally

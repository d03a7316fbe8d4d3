#include <unistd.h>

#include <memory>

#include "base/support/error.h"
#include "base/support/folders.h"
#include "native/rewrite/explain.h"
#include "profile/names/names.h"
#include "tool/commands/commands.h"
#include "tool/commands/load_comparison.h"
#include "tool/commands/view_options.h"
#include "tool/load/load.h"
#include "views/annotate/file_names.h"
#include "views/annotate/images.h"
#include "views/annotate/text.h"
#include "views/diff/side_by_side.h"

namespace tally {
namespace {

constexpr u64 kDefaultTop = 5;

struct Arguments {
  std::string file;
  std::string new_file;
  std::string binary;
  std::string output;
  std::string output_folder;
  std::string syntax = "intel";
  std::optional<u64> top;
  bool is_instrumented = false;
  ViewOptions view;
  annotate::Choice choice;
  annotate::TextOptions text;
  symbols::SearchOptions search;
};

// `perf annotate` takes a function where tally takes a profile, so that mistake gets a message of its own.
bool is_bare_name(const std::string& word) {
  return !word.empty() && word != "-" && word.find_first_of("./") == std::string::npos &&
         access(word.c_str(), F_OK) != 0;
}

Profile load_input(Arguments& arguments) {
  if (!arguments.binary.empty() && arguments.file.empty()) {
    if (arguments.view.metric != kInstructions || !arguments.view.describe_part().empty()) {
      fail("--binary alone shows no counts; name a profile, or leave out --metric, --thread, --region and --since");
    }
    return annotate::profile_of_binary(arguments.binary, arguments.search);
  }
  if (is_bare_name(arguments.file))
    fail("there is no profile named {0}; for a function, write `--function {0}`", arguments.file);
  auto [file, profile, metric] = load_view({arguments.file}, arguments.view);
  search_in_inputs(arguments.search, {file});
  if (!arguments.binary.empty()) arguments.choice.module = annotate::bind_binary(profile, arguments.binary).path;
  symbols::name_functions(profile, arguments.search, arguments.choice.functions);
  return std::move(profile);
}

void tell_of_left_out(size_t count) {
  if (count > 0) tell_user(fmt::format("left out {} more functions; use --function GLOB, or --top 0 for all", count));
}

void write_one_file(annotate::TextAnnotator& annotator, const annotate::Selection& selection, const std::string& path) {
  OutputFile output(path.empty() ? "-" : checked_output(path));
  for (const annotate::Chosen& chosen : selection.functions) {
    if (&chosen != selection.functions.data()) output.write("\n\n");
    output.write(annotator.annotate(chosen));
  }
  output.commit();
}

void write_folder(annotate::TextAnnotator& annotator, const annotate::Selection& selection, const std::string& folder) {
  make_folders(folder);
  annotate::FileNames names;
  for (const annotate::Chosen& chosen : selection.functions) {
    OutputFile output(checked_output(folder + '/' + names.next(function_name(chosen.function))));
    output.write(annotator.annotate(chosen));
    output.commit();
  }
}

void write_old_beside_new(const Arguments& arguments) {
  if (!arguments.binary.empty() || !arguments.output_folder.empty() || arguments.text.unwind ||
      arguments.is_instrumented)
    fail(
        "two profiles are shown as source, in one file; leave out --binary, --output-dir, --unwind and --instrumented");
  symbols::check_search_options(arguments.search);
  OutputFile output(arguments.output.empty() ? "-" : checked_output(arguments.output));
  const diff::Comparison comparison = load_comparison(arguments.file, arguments.new_file, arguments.view,
                                                      {.lines = diff::Lines::required, .search = arguments.search});
  const annotate::Choice& choice = arguments.choice;
  const u64 top = arguments.top.value_or(choice.functions.empty() ? kDefaultTop : 0);
  const size_t left_out = diff::write_side_by_side(comparison, {choice.module, choice.functions, top}, output);
  output.commit();
  for (const std::string& note : comparison.notes) tell_user("note: " + note);
  tell_of_left_out(left_out);
}

int run(Arguments& arguments) {
  if (!arguments.new_file.empty()) {
    write_old_beside_new(arguments);
    return 0;
  }
  if (!arguments.output.empty() && !arguments.output_folder.empty()) fail("give -o or --output-dir, not both");
  if (arguments.text.source_only && (arguments.text.unwind || arguments.is_instrumented)) {
    fail("--source shows no instructions; leave out either it, or --unwind and --instrumented");
  }
  if (arguments.is_instrumented) arguments.text.explain = rewrite::explain;
  arguments.text.syntax = disasm::syntax_named(arguments.syntax);
  arguments.text.metric = arguments.choice.metric = arguments.view.metric;
  const Profile profile = load_input(arguments);
  arguments.choice.top =
      arguments.top.value_or(arguments.choice.functions.empty() && profile.runs > 0 ? kDefaultTop : 0);

  symbols::Binaries binaries(profile, arguments.search);
  annotate::adopt_images(profile, binaries);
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
  tell_of_left_out(selection.left_out);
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
          "blocks, loops, taken branches and call targets, and its statistics.\n"
          "With two profiles: the source of the functions that changed most, with old counts beside new.",
      .options = {{.names = "FILE", .target = &arguments->file, .help = "The profile (default: ./profile.tally)"},
                  {.names = "NEW",
                   .target = &arguments->new_file,
                   .help = "A second profile, to show beside the first"},
                  {.names = "--function",
                   .target = &arguments->choice.functions,
                   .help = "Functions by name, symbol or address (repeatable)",
                   .value_name = "GLOB"},
                  {.names = "--module",
                   .target = &arguments->choice.module,
                   .help = "Only functions of these modules",
                   .value_name = "GLOB"},
                  {.names = "--top",
                   .target = &arguments->top,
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
                  syntax_option(arguments->syntax),
                  {.names = "--unwind",
                   .target = &arguments->text.unwind,
                   .help = "Add the unwind rule at each call, and the exception table"},
                  {.names = "--instrumented",
                   .target = &arguments->is_instrumented,
                   .help = "Show the code that tally generates, and why each part is there"}},
      .examples = {{"tally annotate", "The five hottest functions."},
                   {"tally annotate --function 'parse*' --source", "Counts for each source line."},
                   {"tally annotate old.tally new.tally", "What an edit changed, line by line."},
                   {"tally annotate --binary ./app --function main", "Read a function with no profile."}},
      .run = [arguments] { return run(*arguments); }};
  add_view_options(command.options, arguments->view);
  add_search_options(command.options, arguments->search);
  return command;
}

}  // namespace tally

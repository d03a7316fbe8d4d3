#include "views/exports/archive.h"

#include <memory>

#include "base/support/error.h"
#include "profile/format/profile_output.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"

namespace tally {
namespace {

struct Arguments {
  std::string file;
  std::string output;
  bool no_source = false;
  ViewOptions view;
  symbols::SearchOptions search;
};

int run(Arguments& arguments) {
  const std::string input = arguments.file.empty() ? kDefaultProfile : arguments.file;
  if (is_same_file(input, arguments.output)) fail("{} is the profile to pack; give -o another name", input);
  refuse_to_replace_a_program(arguments.output);
  OutputFile out(arguments.output, kProfileMode);
  const Profile profile = load_view({arguments.file}, arguments.view).profile;
  search_in_inputs(arguments.search, {input});
  exports::write_archive(profile, arguments.search, !arguments.no_source, out);
  out.commit();
  return 0;
}

}  // namespace

cli::Command archive_command() {
  const auto arguments = std::make_shared<Arguments>();
  cli::Command command{
      .name = "archive",
      .summary = "Pack a profile with its binaries, debug info and sources",
      .description =
          "Every command reads the archive in place of a profile, on a machine that has none of those files.\n"
          "It holds the whole text of each source file in which something ran, and lists what it packs.",
      .options = {{.names = "FILE", .target = &arguments->file, .help = "The profile (default: ./profile.tally)"},
                  {.names = "-o,--output",
                   .target = &arguments->output,
                   .help = "The archive to write",
                   .value_name = "OUT",
                   .required = true},
                  {.names = "--no-source", .target = &arguments->no_source, .help = "Leave the text of sources out"}},
      .examples = {{"tally archive -o run.tally", "Pack the last recording, to upload or to keep."},
                   {"tally annotate run.tally --function parse", "Read it anywhere."}},
      .run = [arguments] { return run(*arguments); }};
  add_part_options(command.options, arguments->view);
  add_search_options(command.options, arguments->search);
  return command;
}

}  // namespace tally

#include <memory>

#include "profile/format/profile_output.h"
#include "profile/format/text.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"

namespace tally {
namespace {

struct Settings {
  std::string file;
  std::string output = "-";
  ViewOptions view;
};

int dump(const Settings& settings) {
  OutputFile out(checked_output(settings.output), kProfileMode);
  const Profile profile = load_view({settings.file}, settings.view).profile;
  dump_profile(profile, [&](std::string_view line) { out.write(line); });
  out.commit();
  return 0;
}

}  // namespace

cli::Command dump_command() {
  const auto settings = std::make_shared<Settings>();
  cli::Command command{
      .name = "dump",
      .summary = "Write a whole profile as text",
      .description = "The text loses nothing, and every command reads it in place of the binary form.",
      .options = {{"FILE", &settings->file, "A profile, or a folder of them (default: ./profile.tally)"},
                  {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally dump | less", "Read the last profile."},
                   {"tally dump -o run.txt && tally merge run.txt -o run.tally", "Turn it into text, and back."}},
      .run = [settings] { return dump(*settings); },
  };
  add_part_options(command.options, settings->view);
  return command;
}

}  // namespace tally

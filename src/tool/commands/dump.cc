#include <memory>

#include "base/support/file.h"
#include "profile/format/text.h"
#include "tool/commands/commands.h"
#include "tool/load/load.h"

namespace tally {

cli::Command dump_command() {
  struct Settings {
    std::string file;
    std::string output = "-";
  };
  const auto settings = std::make_shared<Settings>();
  return {
      .name = "dump",
      .summary = "Write a whole profile as text",
      .description = "The text loses nothing, and every command reads it in place of the binary form.",
      .options = {{"FILE", &settings->file, "The profile (default: ./profile.tally)"},
                  {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally dump | less", "Read the last profile."},
                   {"tally dump -o run.txt && tally merge run.txt -o run.tally", "Turn it into text, and back."}},
      .run =
          [settings] {
            OutputFile out(settings->output);
            dump_profile(load_profile(settings->file), [&](std::string_view line) { out.write(line); });
            out.commit();
            return 0;
          },
  };
}

}  // namespace tally

#include "native/record/control.h"

#include <map>
#include <memory>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/format/binary.h"
#include "profile/format/profile_output.h"
#include "tool/commands/commands.h"

namespace tally {
namespace {

struct Arguments {
  u64 process = 0;
  std::string step;
  std::string file;
};

int run(const Arguments& arguments) {
  const std::map<std::string, abi::Step> steps = {
      {"start", abi::Step::start}, {"stop", abi::Step::stop}, {"zero", abi::Step::zero}, {"dump", abi::Step::read}};
  const abi::Step step = steps.at(arguments.step);
  if (step == abi::Step::read && arguments.file.empty()) fail("dump needs a file to write");
  if (step != abi::Step::read && !arguments.file.empty()) fail("{} takes no file", arguments.step);
  std::optional<ProfileOutput> out;
  if (step == abi::Step::read) out.emplace(arguments.file);
  const std::vector<MappedFile> answers = std::in_range<u32>(arguments.process)
                                              ? record::control({step, static_cast<u32>(arguments.process)})
                                              : std::vector<MappedFile>();
  if (answers.empty()) fail("process {} belongs to no running recording of yours", arguments.process);
  if (out) out->write(decode_profile(answers[0].bytes(), "the recorder's answer"));
  return 0;
}

}  // namespace

cli::Command control_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {.name = "control",
          .summary = "Start, stop, zero or dump a running recording",
          .description = "It returns when the step has taken effect. A dump does not zero the counts.",
          .options = {{.names = "PID",
                       .target = &arguments->process,
                       .help = "The recorder, or any of its processes",
                       .required = true,
                       .positive = true},
                      {.names = "STEP",
                       .target = &arguments->step,
                       .help = "start, stop, zero or dump",
                       .choices = {"start", "stop", "zero", "dump"},
                       .required = true},
                      {.names = "FILE", .target = &arguments->file, .help = "Where a dump goes"}},
          .examples = {{"tally control 4321 start", "Begin counting, after `tally record --paused`"},
                       {"tally control 4321 dump now.tally", "Write the profile so far"}},
          .run = [arguments] { return run(*arguments); }};
}

}  // namespace tally

#include "native/record/record.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "native/record/harvest.h"
#include "native/record/launch.h"
#include "native/record/mailboxes.h"
#include "native/record/meter.h"
#include "native/record/server.h"
#include "profile/format/binary.h"
#include "profile/model/normalize.h"
#include "profile/model/recordings.h"
#include "profile/recording/supervisor.h"

namespace tally::record {
namespace {

using abi::Step;

// Without the kernel's addresses, time can be placed only by stacks.
Options with_stacks_for_time(Options options, const std::optional<ClockEvents>& events) {
  options.style.has_stacks |= events && (!options.omits_stacks || !events->is_allowed());
  return options;
}

void drop_stacks(Profile& profile) {
  profile.threads.clear();
  for (RegionPart& part : profile.region_parts) part.counts.threads.clear();
  std::erase_if(profile.gaps,
                [](const Gap& gap) { return gap.kind == GapKind::stacks_folded || gap.kind == GapKind::stacks_lost; });
}

class Recorder : public Steering {
 public:
  Recorder(const Options& options, const ProfileTaker& keep, const ProfileTaker& dump)
      : events_(options.measures_time ? std::optional<ClockEvents>(std::in_place) : std::nullopt),
        options_(with_stacks_for_time(options, events_)),
        keep_(keep),
        dump_(dump),
        command_(find_command(options.settings.command)),
        server_(options_, *this),
        measures_{server_.settings, events_ && events_->is_allowed() && options.omits_stacks},
        sampler_(events_ ? std::make_unique<Sampler>(server_.rewritten, *events_, measures_) : nullptr),
        harvest_(options.settings, measures_, server_.rewritten, server_.counters, sampler_.get()) {}

  Recording run() {
    if (!start_command()) return {.wait_status = *supervisor_.poll()};
    const Clock::time_point start = Clock::now();
    serve_while([&] { return !supervisor_.poll(); });
    Recording recording{
        .wall_time = Clock::now() - start, .usage = supervisor_.usage(), .wait_status = *supervisor_.poll()};
    exit_ = exit_text(recording.wait_status);
    harvest_.set_exit(supervisor_.pid(), recording.wait_status);
    wait_for_children();
    server_.listener.reset();
    solve::BuiltProfile built = snapshot(Harvest::Occasion::end);
    recording.profile = counted_part(std::move(built.profile));
    if (keep_) keep_(recording.profile);
    server_.tidy_cache(built.frequencies);
    if (const std::set<std::string>& programs = harvest_.without_allocator(); !programs.empty()) {
      recording.failure = fmt::format(
          "--heap found no allocator in {}; it needs the symbols of malloc or its like, which a "
          "stripped static program lacks",
          fmt::join(programs, ", "));
    }
    return recording;
  }

  void welcome(const std::shared_ptr<CounterFile>& file, const CounterFile* /*forked_from*/) override {
    if (switches_.switches != 0) file->set_switches(switches_);
    if (sampler_ && supervisor_.pid() != 0) sampler_->watch(file);
  }

  std::vector<u8> take(Step step, std::span<const std::shared_ptr<CounterFile>> /*files*/, const std::string& name,
                       bool /*is_from_outside*/) override {
    if (step == Step::read) return encode_profile(counted_part(snapshot(Harvest::Occasion::step).profile));
    if (step > Step::dump || (step == Step::dump && !dump_) || !meter_.is_changed_by(step)) return {};
    if (options_.settings.trace)
      fail("a recording with --trace cannot be stopped or zeroed, since its timeline is one piece");
    Profile now = snapshot(Harvest::Occasion::step).profile;
    if (step == Step::dump) {
      Profile part = counted_part(now);
      if (!name.empty()) part.labels.push_back({"dump", name});
      normalize(part);
      dump_(part);
    }
    meter_.take(step, std::move(now));
    const bool zeroes = step == Step::zero || step == Step::dump;
    switches_ = {switches_.switches + (zeroes ? 2 : 1), switches_.zeroings + (zeroes ? 1 : 0)};
    for (const auto& [serial, file] : server_.counters.in_use()) file->set_switches(switches_);
    if (zeroes) harvest_.forget_runs_of_regions();
    if (zeroes) since_ = snapshots_;
    return {};
  }

 private:
  // Returns false if a signal came first.
  bool start_command() {
    const std::optional<Reply> reply =
        server_.prepare(command_, supervisor_.descriptor(), [&] { return supervisor_.poll().has_value(); });
    if (!reply) return false;
    if (events_ && !events_->is_allowed()) {
      tell_user(
          "this system forbids perf_event_open, so time in uncounted code is charged to the function that called it");
    }
    supervisor_.start(command_.name, launch(command_, *reply, server_.listener->address(), options_.is_repeatable,
                                            supervisor_.commands_mask()));
    for (const auto& [serial, file] : server_.counters.in_use()) {
      file->owner.id = supervisor_.pid();
      if (sampler_) sampler_->watch(file);
    }
    raise_limit_on_descriptors();
    return true;
  }

  template <typename Condition>
  void serve_while(const Condition& goes_on, Seconds longest_wait = kBetweenSweeps) {
    const Seconds interval(options_.settings.interval_seconds);
    for (Seconds wait = longest_wait; goes_on();) {
      if (server_.wait_and_answer(interval.count() > 0 ? std::min(wait, interval) : wait, supervisor_.descriptor()))
        last_question_ = Clock::now();
      const bool has_mailboxes = serve_mailboxes(server_.counters, server_.service);
      wait = harvest_.read_timelines()                  ? Seconds()
             : has_mailboxes || options_.settings.trace ? kBetweenLooksAtSharedMemory
                                                        : longest_wait;
      // Looking costs a few system calls for each process.
      constexpr Seconds kForEachProcess{50e-6};
      if (Clock::now() - last_sweep_ >= longest_wait + kForEachProcess * server_.counters.in_use().size() ||
          server_.counters.in_use().size() > 2 * swept_size_ + 16) {
        harvest_.sweep();
        last_sweep_ = Clock::now();
        swept_size_ = server_.counters.in_use().size();
      }
      if (interval.count() > 0 && Clock::now() - last_snapshot_ >= interval) write_snapshot();
    }
  }

  // Without --wait-for-children, the rest of a pipeline and the like still get a moment to end.
  void wait_for_children() {
    constexpr Seconds kSilence{0.1};
    constexpr Seconds kPatience{2};
    const Clock::time_point end = last_question_ = Clock::now();
    harvest_.sweep();
    if (!options_.waits_for_children) server_.programs.stop_counting_programs();
    serve_while(
        [&] {
          supervisor_.poll();
          const bool has_patience = Clock::now() - last_question_ < kSilence && Clock::now() - end < kPatience;
          return !server_.counters.in_use().empty() && !supervisor_.was_interrupted() &&
                 (options_.waits_for_children || has_patience);
        },
        kBetweenSweeps / 4);
  }

  void write_snapshot() {
    try {
      if (keep_) keep_(counted_part(snapshot(Harvest::Occasion::interval).profile));
    } catch (const Error& error) {
      if (!std::exchange(has_warned_, true)) warn("{}", error.what());
    }
    last_snapshot_ = Clock::now();
  }

  // All that has run, whether or not counting was on.
  solve::BuiltProfile snapshot(Harvest::Occasion occasion) {
    solve::BuiltProfile built = harvest_.profile(server_.programs, occasion);
    Profile& profile = built.profile;
    profile.commands = {options_.settings.stored_command()};
    profile.labels = options_.settings.labels();
    for (Module& module : profile.modules) module.is_program = module.path == server_.program_path;
    if (options_.omits_stacks) drop_stacks(profile);
    normalize(profile);
    snapshots_++;
    return built;
  }

  Profile counted_part(Profile now) const {
    Profile profile = meter_.read(std::move(now));
    profile.recordings = {{run_id_, snapshots_, since_, exit_}};
    return profile;
  }

  // The supervisor comes first, since it forks, and blocks the signals for every later thread.
  Supervisor supervisor_;
  std::optional<ClockEvents> events_;
  const Options options_;
  const ProfileTaker& keep_;
  const ProfileTaker& dump_;
  Command command_;
  Server server_;
  solve::Measures measures_;
  std::unique_ptr<Sampler> sampler_;
  Harvest harvest_;
  Meter meter_{!options_.is_paused};
  Switches switches_{options_.is_paused ? 1U : 0U, 0};
  u64 since_ = 0;
  std::string run_id_ = new_run_id();
  std::string exit_;
  u64 snapshots_ = 0;
  Clock::time_point last_question_;
  Clock::time_point last_sweep_ = Clock::now();
  Clock::time_point last_snapshot_ = Clock::now();
  size_t swept_size_ = 0;
  bool has_warned_ = false;
};

}  // namespace

Recording record(const Options& options, const ProfileTaker& keep, const ProfileTaker& dump) {
  return Recorder(options, keep, dump).run();
}

}  // namespace tally::record

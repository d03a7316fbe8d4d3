#include "native/record/record.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "native/record/harvest.h"
#include "native/record/launch.h"
#include "native/record/listener.h"
#include "native/record/mailboxes.h"
#include "profile/model/normalize.h"
#include "profile/model/recordings.h"

namespace tally::record {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Nothing tells the recorder when a process other than the command ends, or has filled a window.
constexpr Seconds kBetweenSweeps{0.02};
constexpr Seconds kBetweenLooksAtSharedMemory{0.0005};

cache::Tuning tuning_of(const Options& options) {
  // A tuned file has another size, which moves what is mapped after it.
  if (!options.skips_tuning && !options.is_repeatable) {
    return options.always_tunes     ? cache::Tuning::always
           : options.style.is_plain ? cache::Tuning::never
                                    : cache::Tuning::when_it_pays;
  }
  if (options.always_tunes) fail("--tune cannot go with --no-tuning or --repeatable, which use no tuned files");
  return cache::Tuning::never;
}

abi::Settings runtime_settings(const Options& options) {
  constexpr u64 kMaxContexts = 1 << 24;
  const RecordingSettings& settings = options.settings;
  const char* seed = std::getenv("TALLY_TEST_YIELD");
  return {.max_nodes = static_cast<u32>(std::min<u64>(settings.max_nodes, abi::kMaxNodes / 2)),
          .max_contexts = static_cast<u32>(std::min(settings.max_contexts, kMaxContexts)),
          .yield_seed = seed != nullptr ? static_cast<u32>(std::strtoul(seed, nullptr, 10)) : 0,
          .is_tracing = settings.trace,
          .keeps_arguments = settings.keeps_arguments(),
          .is_repeatable = options.is_repeatable};
}

// The recorder holds a descriptor for each process.
void raise_limit_on_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Recorder {
 public:
  Recorder(const Options& options, const std::function<void(const Profile&)>& keep)
      : options_(options),
        keep_(keep),
        command_(find_command(options.settings.command)),
        rewritten_(tuning_of(options)),
        programs_(options, rewritten_),
        counters_(runtime_settings(options)),
        service_(rewritten_, programs_, counters_),
        harvest_(options.settings, rewritten_, counters_) {}

  Recording run() {
    if (!start_command()) return {.wait_status = *supervisor_.poll()};
    const Clock::time_point start = Clock::now();
    serve_while([&] { return !supervisor_.poll(); });
    Recording recording{
        .wall_time = Clock::now() - start, .usage = supervisor_.usage(), .wait_status = *supervisor_.poll()};
    exit_ = exit_text(recording.wait_status);
    harvest_.set_exit(supervisor_.pid(), exit_);
    wait_for_children();
    listener_.reset();
    solve::BuiltProfile built = make_profile("it outlived the command; --wait-for-children waits for such", true);
    recording.profile = std::move(built.profile);
    if (keep_) keep_(recording.profile);
    tidy_cache(built.frequencies);
    return recording;
  }

 private:
  // Returns false if a signal came first.
  bool start_command() {
    Question question{.path = command_.program_name, .sender = getpid()};
    for (Descriptor* file : {&command_.program, &command_.loader}) {
      if (*file) question.files.push_back(std::move(*file));
    }
    std::optional<Reply> reply;
    if (question.files.empty()) programs_.note_uncounted_process(real_path(command_.program_name), "it cannot be read");
    while (!(reply = question.files.empty() ? Reply() : service_.answer_program(question))) {
      wait_and_answer(kBetweenSweeps);
      if (supervisor_.poll()) return false;
    }
    if (question.program) program_path_ = question.program->file.path;
    launch(command_, *reply, listener_->address(), options_.is_repeatable, supervisor_);
    for (const auto& [serial, file] : counters_.in_use()) file->owner.id = supervisor_.pid();
    raise_limit_on_descriptors();
    return true;
  }

  // Returns whether any process has asked something.
  bool wait_and_answer(Seconds longest_wait) {
    std::vector<pollfd> descriptors{{supervisor_.descriptor(), POLLIN, 0}};
    rewritten_.add_descriptors(descriptors);
    listener_->add_descriptors(descriptors);
    const timespec timeout{0, std::chrono::duration_cast<std::chrono::nanoseconds>(longest_wait).count()};
    ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
    return listener_->serve(descriptors, rewritten_.finish_work());
  }

  template <typename Condition>
  void serve_while(const Condition& goes_on, Seconds longest_wait = kBetweenSweeps) {
    const Seconds interval(options_.settings.interval_seconds);
    for (Seconds wait = longest_wait; goes_on();) {
      if (wait_and_answer(interval.count() > 0 ? std::min(wait, interval) : wait)) last_question_ = Clock::now();
      const bool has_mailboxes = serve_mailboxes(counters_, service_);
      wait = harvest_.read_timelines()                  ? Seconds()
             : has_mailboxes || options_.settings.trace ? kBetweenLooksAtSharedMemory
                                                        : longest_wait;
      // Looking costs a few system calls for each process.
      constexpr Seconds kForEachProcess{50e-6};
      if (Clock::now() - last_sweep_ >= longest_wait + kForEachProcess * counters_.in_use().size() ||
          counters_.in_use().size() > 2 * swept_size_ + 16) {
        harvest_.sweep();
        last_sweep_ = Clock::now();
        swept_size_ = counters_.in_use().size();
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
    if (!options_.waits_for_children) programs_.stop_counting_programs();
    serve_while(
        [&] {
          supervisor_.poll();
          const bool has_patience = Clock::now() - last_question_ < kSilence && Clock::now() - end < kPatience;
          return !counters_.in_use().empty() && !supervisor_.was_interrupted() &&
                 (options_.waits_for_children || has_patience);
        },
        kBetweenSweeps / 4);
  }

  void write_snapshot() {
    try {
      if (keep_) keep_(make_profile("the profile was written by --interval", false).profile);
    } catch (const Error& error) {
      if (!std::exchange(has_warned_, true)) warn("{}", error.what());
    }
    last_snapshot_ = Clock::now();
  }

  solve::BuiltProfile make_profile(const std::string& why_running, bool is_last) {
    solve::BuiltProfile built = harvest_.profile(programs_, why_running, is_last);
    Profile& profile = built.profile;
    profile.commands = {options_.settings.stored_command()};
    profile.labels = options_.settings.labels();
    profile.recordings = {{run_id_, ++snapshots_, 0, exit_}};
    for (Module& module : profile.modules) module.is_program = module.path == program_path_;
    normalize(profile);
    return built;
  }

  // The profile is safe by now, so trouble here must not change the exit status.
  void tidy_cache(const std::vector<solve::ModuleFrequencies>& modules) {
    try {
      for (const solve::ModuleFrequencies& module : modules) rewritten_.tune(module.key, module.blocks);
      rewritten_.tidy();
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }

  const Options& options_;
  const std::function<void(const Profile&)>& keep_;
  Supervisor supervisor_;
  Command command_;
  cache::RewrittenFiles rewritten_;
  Programs programs_;
  CounterFiles counters_;
  Service service_;
  std::optional<Listener> listener_{std::in_place, service_};
  Harvest harvest_;

  std::string program_path_;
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

Recording record(const Options& options, const std::function<void(const Profile&)>& keep) {
  return Recorder(options, keep).run();
}

}  // namespace tally::record

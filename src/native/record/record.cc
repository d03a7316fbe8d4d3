#include "native/record/record.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "native/record/launch.h"
#include "native/record/shared_region.h"
#include "native/record/trace_reader.h"
#include "native/solve/raw_profile.h"
#include "profile/model/fold.h"
#include "profile/model/normalize.h"

namespace tally::record {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Ended processes are summed and freed in batches, so that a short recording spends no time on it.
constexpr size_t kLedgersWorthSweeping = 4;
constexpr Seconds kLongestSleep{0.25};
constexpr Seconds kPatience{5};
constexpr Seconds kSleepWhileTracing{0.0005};
constexpr Seconds kSleepWithoutChildDescriptor{0.01};

rewrite::Style style_of(const Options& options) {
  rewrite::Style style = options.style;
  style.has_stacks |= options.settings.trace;
  style.has_foreign_libc = !options.excluded.empty();
  return style;
}

cache::Tuning tuning_of(const Options& options) {
  // A tuned file has another size, which moves what is mapped after it.
  if (!options.skips_tuning && !options.is_repeatable) {
    return options.always_tunes ? cache::Tuning::always : cache::Tuning::when_it_pays;
  }
  if (options.always_tunes) fail("--tune cannot go with --no-tuning or --repeatable, which use no tuned files");
  return cache::Tuning::never;
}

abi::Limits limits_of(const RecordingSettings& settings) {
  constexpr u64 kMaxContexts = 1 << 24;
  return {static_cast<u32>(std::min<u64>(settings.max_nodes, abi::kMaxNodes)),
          static_cast<u32>(std::min(settings.max_contexts, kMaxContexts)), settings.trace ? 1U : 0U};
}

class Session {
 public:
  Session(const Options& options, const std::function<void(const Profile&)>& keep)
      : options_(options),
        keep_(keep),
        command_(find_command(options.settings.command)),
        files_(style_of(options), tuning_of(options)),
        region_(limits_of(options.settings)),
        collector_([this](const abi::Instance& instance) { return graph_of(instance); }, options.settings.max_nodes),
        programs_(options, files_, collector_) {
    if (options.settings.trace)
      trace_.emplace(trace::Limits{options.settings.trace_limit(), options.settings.trace_min}, collector_);
  }

  Recording run() {
    if (command_.program) {
      program_ = programs_.prepare_program(command_.program.get());
    } else {
      programs_.note_native(command_.name, "it cannot be read");
    }
    Recording recording;
    std::vector<solve::ModuleHeat> heat;
    {
      Service service(programs_, region_.file());
      Child child(command_, program_, service, options_.is_repeatable);
      recording.wait_status = serve_until_done(service, child);
      let_children_settle(service);
      for (const u32 ledger : region_.ledgers()) {
        if (trace_) trace_->finish(region_, ledger);
      }
      recording.profile =
          solve(std::move(collector_), "it outlived the command; --wait-for-children waits for such", &heat);
      if (keep_) keep_(recording.profile);
    }
    tidy_cache(heat);
    return recording;
  }

 private:
  std::shared_ptr<const abi::Graph> graph_of(const abi::Instance& instance) const {
    return (instance.flags & abi::kStandsAlone) != 0 ? solve::unpack_graph(region_.view(), instance)
                                                     : files_.graph_of(instance.key);
  }

  int serve_until_done(Service& service, Child& child) {
    const Seconds interval(options_.settings.interval_seconds);
    Clock::time_point last_snapshot = Clock::now();
    for (bool is_busy = false;;) {
      Seconds sleep = is_busy                  ? Seconds()
                      : trace_                 ? kSleepWhileTracing
                      : child.descriptor() < 0 ? kSleepWithoutChildDescriptor
                                               : kLongestSleep;
      if (interval.count() > 0)
        sleep = std::clamp<Seconds>(interval - (Clock::now() - last_snapshot), Seconds(), sleep);
      wait_for(service, child.descriptor(), sleep);
      const std::optional<int> status = child.poll();
      if (status && (!options_.waits_for_children || Child::was_interrupted())) return *status;
      region_.update();
      is_busy = trace_ && trace_->read(region_);
      if (status || region_.ledgers().size() >= kLedgersWorthSweeping) sweep();
      if (status && !has_processes(service)) return *status;
      if (interval.count() > 0 && Clock::now() - last_snapshot >= interval) {
        write_snapshot();
        last_snapshot = Clock::now();
      }
    }
  }

  // Where the recorder does not know a process's number, its own word must do.
  bool is_running(u32 granule) const {
    const abi::Ledger& ledger = region_.view().ledger(granule);
    return ledger.outer_pid == 0 ? ledger.has_ended == 0 : !region_.has_ended(granule);
  }

  // A child that was killed before it ran is under way for ever, so the wait is long only for one that is seen alive.
  void wait_for_forks() {
    const Clock::time_point start = Clock::now();
    while (region_.has_fork_under_way()) {
      const Seconds waited = Clock::now() - start;
      if (waited > kPatience || (waited > kLongestSleep && !region_.has_living_fork_under_way())) return;
      std::this_thread::sleep_for(kSleepWhileTracing);
    }
  }

  // The last process may fork and end while it is looked at, so there are none only if no ledger has come meanwhile.
  bool has_processes(const Service& service) {
    const auto runs = [this](u32 ledger) { return is_running(ledger); };
    region_.update();
    while (!service.expects_start() && std::ranges::none_of(region_.ledgers(), runs)) {
      const size_t known = region_.ledgers().size();
      wait_for_forks();
      region_.update();
      if (region_.ledgers().size() == known) return false;
    }
    return true;
  }

  // A program that has begun to start as rewritten code must get its libraries too, so tally stays until the requests
  // have died down.
  void let_children_settle(Service& service) {
    constexpr Seconds kSilence{0.1};
    service.start_no_more_programs();
    const Clock::time_point start = Clock::now();
    for (Clock::time_point heard = start; has_processes(service) && Clock::now() - start < kPatience;) {
      if (wait_for(service, -1, kSleepWithoutChildDescriptor) || service.expects_start()) heard = Clock::now();
      if (Clock::now() - heard > kSilence) return;
    }
  }

  // Returns whether there was anything to answer.
  static bool wait_for(Service& service, int descriptor, Seconds sleep) {
    std::vector<pollfd> descriptors{{descriptor, POLLIN, 0}};
    service.add_descriptors(descriptors);
    const timespec timeout{0, std::chrono::duration_cast<std::chrono::nanoseconds>(sleep).count()};
    const bool has_news = ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr) > 0;
    service.serve();
    return has_news;
  }

  // Looking costs a few system calls for each process, so it is not done at every request.
  void sweep() {
    constexpr Seconds kPause{0.02};
    if (Clock::now() - last_sweep_ < kPause) return;
    for (const u32 ledger : std::vector(region_.ledgers())) {
      if (!region_.has_ended(ledger)) continue;
      if (trace_) trace_->finish(region_, ledger);
      collector_.add_process(region_.view(), ledger, false);
      region_.release(ledger);
    }
    last_sweep_ = Clock::now();
  }

  void write_snapshot() {
    try {
      if (keep_) keep_(solve(collector_, "the profile was written by --interval", nullptr));
    } catch (const Error& error) {
      if (!std::exchange(has_warned_, true)) warn("{}", error.what());
    }
  }

  Profile solve(solve::Collector collector, const std::string& why_running, std::vector<solve::ModuleHeat>* heat) {
    for (const u32 ledger : region_.ledgers()) {
      const bool is_live = is_running(ledger);
      collector.add_process(region_.view(), ledger, is_live);
      collector.add_gap(GapKind::still_running, why_running, is_live ? 1 : 0);
    }
    collector.add_gap(GapKind::still_running, why_running, region_.has_living_fork_under_way() ? 1 : 0);
    const abi::Region& header = region_.view().header();
    collector.add_gap(GapKind::unexplained, "a process had no address space for its counters, and its counts are lost",
                      header.lost_processes);
    collector.add_gap(GapKind::uncounted_process, "a program that was started where the recorder could not be reached",
                      header.unreported_programs);

    Profile profile =
        std::move(collector).finish(trace_ ? std::span(trace_->frames()) : std::span<const Frame>(), heat);
    profile.commands = {options_.settings.command};
    profile.labels = options_.settings.labels();
    for (Module& module : profile.modules) module.is_program = module.path == program_.original;
    if (trace_) trace_->fill(profile);
    fold_stacks(profile, {.max_depth = options_.settings.max_depth});
    normalize(profile);
    return profile;
  }

  // The profile is safe by now, so trouble here must not change the exit status.
  void tidy_cache(const std::vector<solve::ModuleHeat>& heat) {
    try {
      for (const solve::ModuleHeat& module : heat) files_.tune(module.key, module.blocks);
      files_.close();
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }

  const Options& options_;
  const std::function<void(const Profile&)>& keep_;
  Command command_;
  cache::RewrittenFiles files_;
  SharedRegion region_;
  solve::Collector collector_;
  Programs programs_;
  Prepared program_;
  std::optional<TraceReader> trace_;
  Clock::time_point last_sweep_;
  bool has_warned_ = false;
};

}  // namespace

Recording record(const Options& options, const std::function<void(const Profile&)>& keep) {
  return Session(options, keep).run();
}

}  // namespace tally::record

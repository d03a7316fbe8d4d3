#include "native/record/stand_in.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "base/support/error.h"
#include "base/support/process.h"
#include "native/record/hold.h"
#include "native/record/launch.h"
#include "native/record/mailboxes.h"
#include "native/record/meter.h"
#include "native/record/server.h"
#include "profile/model/normalize.h"

namespace tally::record {
namespace {

using abi::Step;

// tally's own are those that an exec would close. Their numbers stay taken, since some are the standard ones.
void close_inherited_descriptors(int kept) {
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int number = std::stoi(entry.path().filename());
    if (number != kept && number != STDERR_FILENO && fcntl(number, F_GETFD) == 0) dup2(nothing.get(), number);
  }
}

class InPlaceRecorder : public Steering {
 public:
  InPlaceRecorder(const Options& options, const StandIn& stand_in)
      : options_(options), stand_in_(stand_in), server_(options, *this) {}

  [[noreturn]] void run() {
    Command command = find_command(options_.settings.command);
    Reply reply = *server_.prepare(command, -1, [] { return false; });
    if (reply.answer.verdict != abi::Answer::rewritten) {
      fail("cannot count {}: {}", command.name, server_.programs.left_out().begin()->second.reason);
    }
    stand_in_.begin();
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &mask);
    // Twice, so that the program does not find the recorder among its children.
    const pid_t child = fork();
    if (child < 0) fail_with_errno("cannot start the recorder");
    if (child == 0) {
      reply.files.clear();
      if (fork() == 0) serve();
      _exit(0);
    }
    waitpid(child, nullptr, 0);
    launch(command, reply, server_.listener->address(), options_.is_repeatable, mask)();
    throw Error(fmt::format("cannot run {}: {}", command.name, std::strerror(errno)), kCannotRun);
  }

  void welcome(const std::shared_ptr<CounterFile>& file, const CounterFile* forked_from) override {
    const bool is_counting = forked_from != nullptr ? states_[forked_from->serial()].is_counting : !options_.is_paused;
    states_[file->serial()].is_counting = is_counting;
    file->set_switches({is_counting ? 0U : 1U, 0});
  }

  std::vector<u8> take(Step step, std::span<const std::shared_ptr<CounterFile>> files, const std::string& name,
                       bool is_from_outside) override {
    if (step == Step::read)
      fail("that process runs under `tally valgrind`; ask for its counts with callgrind_control -d");
    std::string list;
    for (const std::shared_ptr<CounterFile>& file : files) {
      if (step == Step::list) list += fmt::format("PID {}: {}\n", file->owner.id, fmt::join(command_of(*file), " "));
      const std::string trigger = step == Step::finish ? "Program termination"
                                  : is_from_outside    ? (name.empty() ? "dump" : "dump " + name)
                                                       : (name.empty() ? "Client Request" : "Client Request: " + name);
      if (step != Step::list) take_for(file, step, trigger, true);
    }
    return {list.begin(), list.end()};
  }

 private:
  struct State {
    bool is_counting = true;
    bool is_finished = false;
    u32 dumps = 0;
    std::map<u32, Meter> meters;  // by thread, or one for all
  };

  [[noreturn]] void serve() {
    // The program's signals and pipes are its own.
    setsid();
    close_inherited_descriptors(stand_in_.kept_descriptor);
    raise_limit_on_descriptors();
    try {
      for (Seconds wait = kBetweenSweeps; !server_.counters.in_use().empty();) {
        server_.wait_and_answer(wait, -1);
        wait = serve_mailboxes(server_.counters, server_.service) || has_finished_ ? kBetweenLooksAtSharedMemory
                                                                                   : kBetweenSweeps;
        for (const std::shared_ptr<CounterFile>& file : server_.counters.take_ended()) see_off(file);
      }
      server_.listener.reset();
      server_.tidy_cache(frequencies_);
    } catch (const std::exception& error) {
      tell_user(error.what());
    }
    _exit(0);
  }

  // A process that was killed could not ask for its last dump. As in valgrind, one that calls exec has none.
  void see_off(const std::shared_ptr<CounterFile>& file) {
    const std::vector<solve::ProcessPlace> places = file->processes();
    const bool has_run = !places.empty() && solve::ProcessView(places[0].source, places[0].page).record.state ==
                                                abi::ProcessRecord::running;
    if (has_run) take_for(file, Step::finish, "Program termination", false);
    states_.erase(file->serial());
    has_finished_ = false;
  }

  static std::vector<std::string> command_of(const CounterFile& file) {
    const std::vector<solve::ProcessPlace> places = file.processes();
    return places.empty() ? std::vector<std::string>() : solve::ProcessView(places[0].source, places[0].page).command;
  }

  std::set<u32> threads_of(const CounterFile& file) const {
    if (!stand_in_.separates_threads) return {0};
    std::set<u32> threads;
    for (const solve::ProcessPlace& place : file.processes()) {
      for (const auto& [number, extents] : solve::ProcessView(place.source, place.page).windows) {
        threads.insert(solve::WindowView(place.source, extents).read<abi::Window>(TALLY_WINDOW_HEADER).thread_number);
      }
    }
    threads.erase(0);
    return threads;
  }

  std::map<u32, Profile> snapshots_of(const std::shared_ptr<CounterFile>& file, bool is_running) {
    std::map<u32, solve::Summation> summations;
    {
      const Hold hold(is_running ? std::vector{file} : std::vector<std::shared_ptr<CounterFile>>());
      for (const u32 thread : threads_of(*file)) {
        solve::Summation summation([this](const abi::CodeRecord& code) { return server_.rewritten.graph_of(code.key); },
                                   {options_.settings.max_depth, options_.settings.max_nodes}, {server_.settings},
                                   {!stand_in_.collects_at_start, thread});
        for (const solve::ProcessPlace& place : file->processes()) summation.add_process(place, is_running);
        summations.emplace(thread, std::move(summation));
      }
    }
    std::map<u32, Profile> snapshots;
    for (auto& [thread, summation] : summations) {
      solve::BuiltProfile built = std::move(summation).finish(server_.programs.left_out());
      normalize(snapshots[thread] = std::move(built.profile));
      // Only a whole run is a good guide for tuning.
      if (thread <= 1 && stand_in_.collects_at_start) frequencies_ = std::move(built.frequencies);
    }
    return snapshots;
  }

  void take_for(const std::shared_ptr<CounterFile>& file, Step step, const std::string& trigger, bool is_running) {
    State& state = states_[file->serial()];
    if (state.is_finished || !Meter(state.is_counting).is_changed_by(step)) return;
    const bool writes = step == Step::dump || step == Step::finish;
    state.dumps += writes ? 1 : 0;
    std::vector<Part> parts;
    for (auto& [thread, now] : snapshots_of(file, is_running)) {
      Meter& meter = state.meters.try_emplace(thread, state.is_counting).first->second;
      if (writes)
        parts.push_back(
            {file->owner.id, command_of(*file), state.dumps, thread, step == Step::finish, trigger, meter.read(now)});
      if (step != Step::finish) meter.take(step, std::move(now));
    }
    if (step == Step::start || step == Step::stop) state.is_counting = step == Step::start;
    file->set_switches({state.is_counting ? 0U : 1U, 0});
    has_finished_ |= state.is_finished = step == Step::finish;
    if (!parts.empty()) stand_in_.write(parts);
  }

  const Options& options_;
  const StandIn& stand_in_;
  std::map<u64, State> states_;  // by the serial of their counter files
  Server server_;
  std::vector<solve::ModuleFrequencies> frequencies_;
  bool has_finished_ = false;  // a process is about to end, and whoever reads its stderr waits for the recorder too
};

}  // namespace

void record_in_place(const Options& options, const StandIn& stand_in) { InPlaceRecorder(options, stand_in).run(); }

}  // namespace tally::record

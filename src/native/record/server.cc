#include "native/record/server.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/support/error.h"

namespace tally::record {
namespace {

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

// See abi::nanoseconds_now().
u64 measure_tick_factor() {
  // The best of a few tries, since the thread may be interrupted between the two clocks.
  const auto read_both = [] {
    std::tuple<u64, u64, Clock::time_point> best{~u64{0}, 0, {}};
    for (int i = 0; i < 8; i++) {
      const u64 before = __builtin_ia32_rdtsc();
      const Clock::time_point time = Clock::now();
      best = std::min(best, {__builtin_ia32_rdtsc() - before, before, time});
    }
    return best;
  };
  const auto [first_error, first_tick, first_time] = read_both();
  usleep(2000);
  const auto [last_error, last_tick, last_time] = read_both();
  return static_cast<u64>(
      std::ldexp(Seconds(last_time - first_time).count() * 1e9 / static_cast<double>(last_tick - first_tick), 32));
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
          .is_repeatable = options.is_repeatable,
          .tracks_heap = options.style.tracks_heap,
          .is_stand_in = options.is_stand_in,
          .counts_updates_as_writes = options.counts_updates_as_writes,
          .tick_factor = options.measures_time ? measure_tick_factor() : 0,
          .fetch_cache = options.fetch_cache,
          .data_cache = options.data_cache,
          .last_cache = options.last_cache};
}

}  // namespace

Server::Server(const Options& options, Steering& steering)
    : settings(runtime_settings(options)),
      rewritten(tuning_of(options), options.region_globs),
      programs(options, rewritten),
      counters(settings),
      service(rewritten, programs, counters, steering, options.is_stand_in) {}

std::optional<Reply> Server::prepare(Command& command, int also, const std::function<bool()>& is_cancelled) {
  Question question{.path = command.program_name, .sender = getpid()};
  for (Descriptor* file : {&command.program, &command.loader}) {
    if (*file) question.files.push_back(std::move(*file));
  }
  if (question.files.empty()) {
    programs.note_uncounted_process(real_path(command.program_name), "it cannot be read");
    return Reply();
  }
  std::optional<Reply> reply;
  while (!(reply = service.answer_program(question))) {
    wait_and_answer(kBetweenSweeps, also);
    if (is_cancelled()) return std::nullopt;
  }
  program_path = question.program->file.path;
  return reply;
}

bool Server::wait_and_answer(Seconds longest_wait, int also) {
  std::vector<pollfd> descriptors{{also, POLLIN, 0}};
  rewritten.add_descriptors(descriptors);
  listener->add_descriptors(descriptors);
  const timespec timeout{0, std::chrono::duration_cast<std::chrono::nanoseconds>(longest_wait).count()};
  ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
  return listener->serve(descriptors, rewritten.finish_work());
}

void Server::tidy_cache(const std::vector<solve::ModuleFrequencies>& modules) {
  try {
    for (const solve::ModuleFrequencies& module : modules) rewritten.tune(module.key, module.blocks);
    rewritten.tidy();
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

void raise_limit_on_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace tally::record

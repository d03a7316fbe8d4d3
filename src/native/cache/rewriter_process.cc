#include "native/cache/rewriter_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstring>

#include "base/support/process.h"
#include "binary/store/store.h"
#include "native/rewrite/rewrite.h"

namespace tally::cache {
namespace {

// The process gets its task as arguments, the original as stdin, and any frequencies here. It writes its reason to
// stdout.
constexpr int kFrequencies = 3;
enum Argument : u8 { kKey = 1, kHash, kName, kStyle, kIsCounted, kIsInBackground, kRegionGlobs };
using StyleBytes = std::array<u8, sizeof(abi::Style)>;

pid_t spawn(const Task& task, int original, int output, std::span<const abi::BlockFrequency> frequencies) {
  const Descriptor list(memfd_create("frequencies", MFD_CLOEXEC));
  if (write(list.get(), frequencies.data(), frequencies.size_bytes()) !=
      static_cast<ssize_t>(frequencies.size_bytes())) {
    fail_with_errno("cannot start the rewriter");
  }
  std::string style;
  for (const u8 byte : std::bit_cast<StyleBytes>(task.style)) style += static_cast<char>('0' + byte);
  std::vector<std::string> words{
      std::string(kRewriterName), task.key, task.content_hash, task.name, style, task.is_counted ? "1" : "0",
      output < 0 ? "1" : "0"};
  words.insert(words.end(), task.region_globs.begin(), task.region_globs.end());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [from, to] : {std::pair(original, STDIN_FILENO),
                                 {output, STDOUT_FILENO},
                                 {output, STDERR_FILENO},
                                 {list.get(), kFrequencies}}) {
    from >= 0 ? posix_spawn_file_actions_adddup2(&actions, from, to)
              : posix_spawn_file_actions_addopen(&actions, to, "/dev/null", O_RDWR, 0);
  }
  // Whoever waits for the end of a pipe that tally has inherited must not wait for this process too.
  posix_spawn_file_actions_addclosefrom_np(&actions, kFrequencies + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (output < 0) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, to_argv(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  errno = error;
  if (error != 0) fail_with_errno("cannot start the rewriter");
  return pid;
}

void run_task(const Task& task, bool is_in_background) {
  const Store store;
  const Descriptor turn = is_in_background ? store.lock_for_background_work() : Descriptor();
  const MappedFile list(kFrequencies, "the frequencies");
  const std::span frequencies(reinterpret_cast<const abi::BlockFrequency*>(list.bytes().data()),
                              list.bytes().size() / sizeof(abi::BlockFrequency));
  struct stat status{};
  fstat(STDIN_FILENO, &status);
  const MappedFile given = S_ISREG(status.st_mode) ? MappedFile(STDIN_FILENO, task.name) : MappedFile();
  // What is rewritten is the store's own copy, whose hash is checked, so no other process can change it meanwhile.
  const std::optional<MappedFile> original = store.keep_original(task.content_hash, given.bytes());
  if (!original) throw rewrite::Refusal("it changed while it was being read");
  const auto write = [&](OutputFile& out) {
    if (!task.is_counted) return rewrite::add_runtime(original->bytes(), task.style, out);
    const auto place_area = [&](u32 size) { return store.take_range(size, TALLY_LIBRARIES, TALLY_HEAP); };
    rewrite::rewrite(
        original->bytes(),
        {.style = task.style, .frequencies = frequencies, .place_area = place_area, .region_globs = task.region_globs},
        out);
  };
  frequencies.empty() ? store.write_if_missing(task.key, write) : store.replace(task.key, write);
  if (is_in_background) trim(store.folder(), size_limit());
}

}  // namespace

RewriterProcess::RewriterProcess(const Task& task, int original, std::span<const abi::BlockFrequency> frequencies) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_with_errno("cannot start the rewriter");
  output_ = Descriptor(ends[0]);
  pid_ = spawn(task, original, Descriptor(ends[1]).get(), frequencies);
}

RewriterProcess::~RewriterProcess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Outcome RewriterProcess::wait() {
  std::string reason(to_text(MappedFile(output_.get(), "the rewriter's output").bytes()));
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) <= Outcome::own_fault)
    return {static_cast<Outcome::Kind>(WEXITSTATUS(status)), std::move(reason)};
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
    return {Outcome::own_fault, "the rewriter was killed, perhaps for want of memory"};
  return {Outcome::own_fault, WIFSIGNALED(status)
                                  ? fmt::format("the rewriter crashed ({})", strsignal(WTERMSIG(status)))
                                  : "the rewriter did not start: " + reason.substr(0, reason.find('\n'))};
}

void rewrite_in_background(const Task& task, std::span<const abi::BlockFrequency> frequencies) {
  spawn(task, -1, -1, frequencies);
}

int run_rewriter(std::span<char*> arguments) {
  constexpr int kLowestPriority = 19;
  if (arguments.size() < kRegionGlobs || std::strlen(arguments[kStyle]) != sizeof(abi::Style))
    return Outcome::own_fault;
  StyleBytes style{};
  for (size_t i = 0; i < style.size(); i++) style[i] = static_cast<u8>(arguments[kStyle][i] - '0');
  const bool is_in_background = arguments[kIsInBackground][0] == '1';
  is_in_background ? setpriority(PRIO_PROCESS, 0, kLowestPriority) : prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "rewriter");
  umask(022);
  const auto report = [](Outcome::Kind kind, const std::string& reason) {
    std::fputs(reason.c_str(), stdout);
    return kind;
  };
  try {
    run_task({arguments[kKey],
              arguments[kHash],
              arguments[kName],
              std::bit_cast<abi::Style>(style),
              arguments[kIsCounted][0] == '1',
              {arguments.begin() + kRegionGlobs, arguments.end()}},
             is_in_background);
    return Outcome::done;
  } catch (const rewrite::Refusal& refusal) {
    return report(Outcome::refused, refusal.what());
  } catch (const Error& error) {
    return report(Outcome::cache_failed, error.what());
  } catch (const std::bad_alloc&) {
    return report(Outcome::own_fault, "the rewriter ran out of memory");
  } catch (const std::exception& error) {
    return report(Outcome::own_fault, fmt::format("the rewriter failed ({})", error.what()));
  }
}

}  // namespace tally::cache

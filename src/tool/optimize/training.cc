#include "tool/optimize/training.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/support/error.h"
#include "base/support/process.h"
#include "base/support/temporary.h"
#include "native/record/record.h"
#include "profile/recording/supervisor.h"

namespace tally::optimize {
namespace {

// Puts a temporary file in the place of one of tally's standard streams, which the command inherits.
class Redirection {
 public:
  explicit Redirection(int stream, Bytes content = {})
      : stream_(stream), saved_(fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)), file_(unnamed_temporary_file()) {
    for (u64 done = 0; done < content.size();) {
      const ssize_t written = pwrite(file_.get(), &content[done], content.size() - done, static_cast<off_t>(done));
      if (written < 0) fail_with_errno("cannot store the command's input");
      done += written;
    }
    dup2(file_.get(), stream_);
  }
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;
  ~Redirection() { dup2(saved_.get(), stream_); }

  std::string text() const {
    lseek(file_.get(), 0, SEEK_SET);
    return std::string(to_text(MappedFile(file_.get(), "the command's output").bytes()));
  }

 private:
  int stream_;
  Descriptor saved_;
  Descriptor file_;
};

bool stdin_has_input() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  struct stat status{};
  return fstat(STDIN_FILENO, &status) == 0 && !S_ISCHR(status.st_mode) && poll(&input, 1, 0) == 1 &&
         (input.revents & POLLIN) != 0;
}

double seconds(timeval time) { return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6; }

}  // namespace

Training::Training(std::vector<std::string> command) : command_(std::move(command)) {
  if (stdin_has_input()) input_ = MappedFile(STDIN_FILENO, "stdin");
}

template <typename Run>
Outcome Training::with_own_streams(Run run) const {
  const Redirection input(STDIN_FILENO, input_.bytes());
  const Redirection output(STDOUT_FILENO);
  const Redirection errors(STDERR_FILENO);
  Outcome outcome;
  run(outcome);
  outcome.output = output.text();
  outcome.errors = errors.text();
  return outcome;
}

Outcome Training::run() const {
  return with_own_streams([&](Outcome& outcome) {
    // The shell runs a script that has no #! line, as `record` does.
    std::vector<std::string> words{"/bin/sh", "-c", "exec \"$@\"", "sh"};
    words.insert(words.end(), command_.begin(), command_.end());
    Supervisor supervisor;
    supervisor.start(words);
    while (!supervisor.wait(std::chrono::seconds(1))) {
    }
    outcome.wait_status = *supervisor.poll();
    outcome.cpu_seconds = seconds(supervisor.usage().ru_utime) + seconds(supervisor.usage().ru_stime);
  });
}

RecordedOutcome Training::record() const {
  RecordedOutcome recorded;
  recorded.outcome = with_own_streams([&](Outcome& outcome) {
    record::Recording recording = record::record({.settings = {.command = command_}});
    outcome.wait_status = recording.wait_status;
    recorded.profile = std::move(recording.profile);
  });
  return recorded;
}

std::string ending_text(int wait_status) {
  return WIFSIGNALED(wait_status) ? fmt::format("was killed ({})", strsignal(WTERMSIG(wait_status)))
                                  : fmt::format("exited with status {}", WEXITSTATUS(wait_status));
}

}  // namespace tally::optimize

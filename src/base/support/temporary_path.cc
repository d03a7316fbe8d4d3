#include "base/support/temporary_path.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <string_view>
#include <utility>

namespace tally {
namespace {

// The mutex orders changes to the list. A signal handler cannot take it, so it only counts itself in `readers`.
std::mutex list_mutex;
std::atomic<TemporaryPath*> first_path = nullptr;
std::atomic<int> readers = 0;

// std::filesystem::remove_all() allocates memory, which a signal handler must not.
void remove_tree(int parent, const char* name) {
  constexpr int kAttempts = 3;  // a child process may still be making files
  if (unlinkat(parent, name, 0) == 0 || errno != EISDIR) return;
  for (int attempt = 0; attempt < kAttempts; attempt++) {
    const int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) return;
    alignas(dirent64) char entries[1024];
    for (ssize_t size = 0; (size = getdents64(folder, entries, sizeof entries)) > 0;) {
      for (ssize_t at = 0; at < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
        const std::string_view child = entry->d_name;
        if (child != "." && child != "..") remove_tree(folder, entry->d_name);
        at += entry->d_reclen;
      }
    }
    close(folder);
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0) return;
  }
}

void clean_up_and_die(int signal_number) {
  TemporaryPath::remove_all();
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

void catch_fatal_signals() {
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
    struct sigaction action{};
    if (sigaction(signal_number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      std::signal(signal_number, clean_up_and_die);
    }
  }
}

}  // namespace

TemporaryPath::TemporaryPath(std::string path) : path_(std::move(path)), owner_(getpid()) {
  const std::scoped_lock lock(list_mutex);
  next_ = first_path.load();
  first_path = this;
  catch_fatal_signals();
}

TemporaryPath::~TemporaryPath() {
  if (owner_ == getpid()) remove_tree(AT_FDCWD, path_.c_str());
  const std::scoped_lock lock(list_mutex);
  std::atomic<TemporaryPath*>* link = &first_path;
  while (*link != this) link = &link->load()->next_;
  *link = next_.load();
  while (readers > 0) sched_yield();
}

void TemporaryPath::remove_all() {
  readers++;
  for (const TemporaryPath* path = first_path; path != nullptr; path = path->next_) {
    if (path->owner_ == getpid()) remove_tree(AT_FDCWD, path->path_.c_str());
  }
  readers--;
}

}  // namespace tally

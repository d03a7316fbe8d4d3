#include "tool/load/load.h"

#include <fcntl.h>
#include <fts.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/parallel.h"
#include "profile/format/binary.h"
#include "profile/format/shape_sum.h"
#include "profile/model/sum.h"
#include "tool/load/detect.h"

namespace tally {
namespace {

bool is_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

// Links to folders are not followed, so no file is found twice. What cannot be read is listed, to fail by name later.
std::vector<std::string> profiles_below(std::string folder) {
  char* roots[] = {folder.data(), nullptr};
  const int flags = FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR;
  const std::unique_ptr<FTS, decltype(&fts_close)> walk(fts_open(roots, flags, nullptr), fts_close);
  if (!walk) fail_with_errno("cannot read " + folder);
  std::vector<std::string> paths;
  while (const FTSENT* entry = fts_read(walk.get())) {
    const bool is_file = entry->fts_info == FTS_F || entry->fts_info == FTS_SL || entry->fts_info == FTS_NS;
    const bool is_unreadable = entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR;
    if (is_unreadable || (is_file && std::string_view(entry->fts_path).ends_with(".tally"))) {
      paths.emplace_back(entry->fts_path);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<WeightedFile> expand_folders(const std::vector<WeightedFile>& inputs, const std::string& output) {
  const std::string old_sum = real_path(output);
  std::vector<WeightedFile> files;
  for (const WeightedFile& input : inputs) {
    std::vector<std::string> paths = is_folder(input.path) ? profiles_below(input.path) : std::vector<std::string>();
    if (paths.empty()) files.push_back(input);
    for (std::string& path : paths) {
      // Counting it could count its inputs twice, and leaving it out could lose a running total.
      if (base_name(path) == base_name(old_sum) && real_path(path) == old_sum) {
        fail("the output {} is also an input, in the folder {}; keep it outside that folder", output, input.path);
      }
      files.push_back({std::move(path), input.weight});
    }
  }
  return files;
}

// The files that could not be read. They are told in the order of the inputs, whatever the threads did.
class Failures {
 public:
  void add(size_t input, const std::string& message) {
    const std::scoped_lock lock(mutex_);
    messages_.emplace_back(input, message);
    any_ = true;
  }

  bool any() const { return any_; }

  void tell(bool skip_bad) {
    std::ranges::sort(messages_);
    for (const auto& [input, message] : messages_) {
      if (!skip_bad) throw Error(message);
      warn("skipped: {}", message);
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<size_t, std::string>> messages_;
  std::atomic<bool> any_ = false;
};

// Each input takes a few hundred kilobytes for a moment. By default, malloc hands them back to the kernel each time.
void keep_freed_memory() {
  constexpr int kMaxHeapBlock = 4 << 20;
  mallopt(M_MMAP_THRESHOLD, kMaxHeapBlock);
  mallopt(M_TRIM_THRESHOLD, 2 * kMaxHeapBlock);
}

// Reads the inputs of a sum on one thread. Where it can, it adds a file's code to the sum by a short cut, and returns
// only the rest.
class SummingReader {
 public:
  // `shapes` is null for no short cuts.
  explicit SummingReader(format::ShapeSum* shapes) : shapes_(shapes) {}

  Profile read(const WeightedFile& file) {
    struct stat status{};
    if (file.path == "-" || stat(file.path.c_str(), &status) != 0) return load_profile(file.path);
    if (S_ISDIR(status.st_mode)) {
      if (access(file.path.c_str(), R_OK | X_OK) != 0) fail_with_errno("cannot read " + file.path);
      fail("the folder {} holds no files named *.tally", file.path);
    }
    const bool is_copied = S_ISREG(status.st_mode) && copy_if_small(file.path, status.st_size);
    const MappedFile mapping = is_copied ? MappedFile() : MappedFile(file.path);
    const Bytes bytes = is_copied ? Bytes(copy_) : mapping.bytes();
    std::optional<Profile> rest;
    if (shapes_ != nullptr && is_binary_profile(bytes)) rest = shapes_->add(bytes, file.path, file.weight);
    return rest ? std::move(*rest) : read_profile(bytes, file.path);
  }

 private:
  // Mapping a small file costs more than reading it, and unmapping it interrupts the other threads.
  bool copy_if_small(const std::string& path, off_t size) {
    constexpr off_t kMaxSize = 1 << 20;
    if (size == 0 || size > kMaxSize) return false;
    copy_.resize(size);
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    return file && ::read(file.get(), copy_.data(), size) == size;
  }

  format::ShapeSum* shapes_;
  std::vector<u8> copy_;
};

}  // namespace

Profile load_profile(const std::string& path) {
  if (path == "-") return read_profile(MappedFile(STDIN_FILENO, "stdin").bytes(), "stdin");
  if (is_folder(path)) fail("{0} is a folder; sum its profiles with `tally merge {0} -o OUT`", path);
  if (!path.empty()) return read_profile(MappedFile(path).bytes(), path);
  if (access(kDefaultProfile, F_OK) != 0) {
    fail("there is no ./{}; make one with `tally record -- CMD...`, or name a profile", kDefaultProfile);
  }
  return load_profile(kDefaultProfile);
}

Profile sum_profiles(const std::vector<WeightedFile>& inputs, const SumOptions& options) {
  const std::vector<WeightedFile> files = expand_folders(inputs, options.output);
  if (files.size() > 1) keep_freed_memory();
  ProfileSum sum;
  format::ShapeSum shapes([&sum](Profile code) { sum.add(std::move(code)); });
  Failures failures;
  std::atomic<bool> saw_timeline = false;
  std::atomic<size_t> next = 0;
  parallel_for(std::min(files.size(), thread_count()), [&](size_t) {
    SummingReader reader(files.size() > 1 ? &shapes : nullptr);
    for (size_t i = 0; (options.skip_bad || !failures.any()) && (i = next++) < files.size();) {
      Profile profile;
      try {
        profile = reader.read(files[i]);
      } catch (const Error& error) {
        failures.add(i, error.what());
        continue;
      }
      if (!profile.timeline.tracks.empty()) saw_timeline = true;
      if (options.sum_threads) forget_thread_ids(profile);
      scale(profile, files[i].weight);
      sum.add(std::move(profile));
    }
  });
  failures.tell(options.skip_bad);
  shapes.flush();
  std::optional<Profile> result = sum.finish();
  if (!result) fail("there is no readable profile to sum");
  if (options.warn_of_lost_timelines && saw_timeline && result->timeline.tracks.empty()) {
    warn("timelines cannot be summed, so the result has none; export them from the single profiles");
  }
  return std::move(*result);
}

Profile load_profiles(const std::vector<std::string>& paths, const SumOptions& options) {
  std::vector<WeightedFile> files(std::max<size_t>(paths.size(), 1));
  for (size_t i = 0; i < paths.size(); i++) files[i].path = paths[i];
  return sum_profiles(files, options);
}

}  // namespace tally

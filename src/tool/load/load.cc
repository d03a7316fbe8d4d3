#include "tool/load/load.h"

#include <fts.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/parallel.h"
#include "profile/format/binary.h"
#include "profile/format/shape_sum.h"
#include "profile/model/normalize.h"
#include "profile/model/sum.h"
#include "tool/load/detect.h"
#include "tool/load/sum_checks.h"

namespace tally {
namespace {

bool is_folder(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

// Links to folders are not followed, so no file is found twice. A folder that cannot be read is listed, so that it
// fails by name or is skipped like a bad file; std::filesystem's iterator could only stop there or pass it over in
// silence.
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

// The files that could not be read. They are reported in the order of the inputs, whatever the threads did.
class Failures {
 public:
  void add(size_t input, const std::string& message) {
    const std::scoped_lock lock(mutex_);
    messages_.emplace_back(input, message);
    any_ = true;
  }

  bool any() const { return any_; }

  // Fails, or with `skip_bad` warns and returns a gap for each.
  std::vector<Gap> report(const std::vector<WeightedFile>& files, bool skip_bad) {
    std::ranges::sort(messages_);
    std::vector<Gap> gaps;
    for (const auto& [input, message] : messages_) {
      if (!skip_bad) throw Error(message);
      warn("skipped: {}", message);
      gaps.push_back({.kind = GapKind::missing_input, .detail = files[input].path, .count = files[input].weight});
    }
    return gaps;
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

std::string path_or_default(const std::string& path) {
  if (!path.empty()) return path;
  if (access(kDefaultProfile, F_OK) != 0) {
    fail("there is no ./{}; make one with `tally record -- CMD...`, or name a profile", kDefaultProfile);
  }
  return kDefaultProfile;
}

// Where it can, this adds the file's code straight to `shapes`, and returns only the rest. `shapes` may be null.
Profile read_input(const WeightedFile& input, format::ShapeSum* shapes) {
  const std::string path = path_or_default(input.path);
  if (is_folder(path)) {
    if (access(path.c_str(), R_OK | X_OK) != 0) fail_with_errno("cannot read " + path);
    if (profiles_below(path).empty()) fail("the folder {} holds no files named *.tally", path);
    fail("{0} is a folder; sum its profiles with `tally merge {0} -o OUT`", path);
  }
  const MappedFile file = read_profile_file(path);
  const std::string name = path == "-" ? "stdin" : path;
  std::optional<Profile> rest;
  if (shapes != nullptr && is_binary_profile(file.bytes())) rest = shapes->add(file.bytes(), name, input.weight);
  return rest ? std::move(*rest) : read_profile(file.bytes(), name);
}

}  // namespace

Profile load_profile(const std::string& path) { return read_input({path}, nullptr); }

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

Profile sum_profiles(const std::vector<WeightedFile>& files, const SumOptions& options) {
  if (files.size() > 1) keep_freed_memory();
  ProfileSum sum;
  format::ShapeSum shapes([&sum](Profile code) { sum.add(std::move(code)); });
  Failures failures;
  SumChecks checks;
  std::atomic<bool> saw_timeline = false;
  std::atomic<size_t> next = 0;
  parallel_for(std::min(files.size(), thread_count()), [&](size_t) {
    for (size_t i = 0; (options.skip_bad || !failures.any()) && (i = next++) < files.size();) {
      Profile profile;
      try {
        profile = read_input(files[i], files.size() > 1 ? &shapes : nullptr);
      } catch (const Error& error) {
        failures.add(i, error.what());
        continue;
      }
      checks.note(i, profile);
      if (!profile.timeline.tracks.empty()) saw_timeline = true;
      if (options.sum_threads) forget_thread_ids(profile);
      scale(profile, files[i].weight);
      sum.add(std::move(profile));
    }
  });
  const std::vector<Gap> skipped = failures.report(files, options.skip_bad);
  checks.check(files);
  shapes.flush();
  std::optional<Profile> result = sum.finish();
  if (!result) fail("there is no readable profile to sum");
  result->gaps.insert(result->gaps.end(), skipped.begin(), skipped.end());
  if (!skipped.empty()) normalize(*result);
  if (options.warn_of_lost_timelines && saw_timeline && result->timeline.tracks.empty()) {
    warn("timelines cannot be summed, so the result has none; export them from the single profiles");
  }
  return std::move(*result);
}

Profile load_profiles(const std::vector<std::string>& paths, const SumOptions& options) {
  std::vector<WeightedFile> files(std::max<size_t>(paths.size(), 1));
  for (size_t i = 0; i < paths.size(); i++) files[i].path = paths[i];
  return sum_profiles(expand_folders(files, ""), options);
}

}  // namespace tally

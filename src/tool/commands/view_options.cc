#include "tool/commands/view_options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/format/profile_output.h"
#include "profile/model/query.h"
#include "profile/model/subtract.h"
#include "profile/model/sum.h"
#include "tool/load/detect.h"
#include "views/diff/side_source.h"

namespace tally {
namespace {

const Run* run_with_id(const Profile& profile, const std::string& id) {
  const auto run = std::ranges::lower_bound(profile.recordings, id, {}, &Run::id);
  return run != profile.recordings.end() && run->id == id ? &*run : nullptr;
}

// Files of version 1 do not name their run, so only their counts can show that two do not belong together.
bool is_of_same_run(const Profile& later, const Profile& earlier) {
  return later.recordings.empty() == earlier.recordings.empty() &&
         std::ranges::all_of(earlier.recordings, [&](const Run& run) { return run_with_id(later, run.id) != nullptr; });
}

void subtract_snapshot(LoadedView& later, const std::string& file, Profile earlier) {
  for (const Run& old : earlier.recordings) {
    const Run& run = *run_with_id(later.profile, old.id);
    if (run.snapshot < old.snapshot) fail("{} was written after {}; give --since the earlier one", file, later.file);
    if (run.since != old.since) {
      fail("{} counts from another start than {}, as after `tally control PID zero`; leave out --since", later.file,
           file);
    }
  }
  const bool is_proven = !earlier.recordings.empty();
  if (subtract_profile(later.profile, std::move(earlier)) > 0 && !is_proven) {
    fail("{} has counts that {} lacks, so it is no earlier snapshot of the same run", file, later.file);
  }
}

std::string name_of(const std::vector<WeightedFile>& files) {
  if (files.size() != 1) return "the sum";
  return files.front().path.empty() ? kDefaultProfile : files.front().path;
}

std::vector<WeightedFile> files_in(const std::vector<std::string>& paths) {
  std::vector<WeightedFile> files(std::max<size_t>(paths.size(), 1));
  for (size_t i = 0; i < paths.size(); i++) files[i].path = paths[i];
  return expand_folders(files, "");
}

// Threads are told apart by their ids, so those are summed away only after a part has been chosen.
LoadedView load_whole(const std::vector<WeightedFile>& files, const ViewOptions& view, SumOptions options) {
  options.sum_threads &= view.threads.empty() && view.since.empty();
  return {name_of(files), sum_profiles(files, options)};
}

void choose_part(LoadedView& loaded, const ViewOptions& view) {
  const auto choose = [&](auto select, const std::vector<std::string>& globs) {
    try {
      if (!globs.empty()) select(loaded.profile, globs);
    } catch (const Error& error) {
      fail("{}: {}", loaded.file, error.what());
    }
  };
  choose(select_regions, view.regions);
  if (view.prepare) view.prepare(loaded.profile);
  choose(select_threads, view.threads);
}

void apply(std::vector<LoadedView>& views, const ViewOptions& view, const SumOptions& options) {
  for (LoadedView& loaded : views) loaded.metric = require_metric(loaded.profile, view.metric, loaded.file);
  for (const std::string& file : view.since) {
    if (views.front().metric.is_peak) fail("{} is a peak, which cannot be subtracted; leave out --since", view.metric);
    const Profile earlier = load_profiles({file});
    const auto has_it = [&](const LoadedView& loaded) { return is_of_same_run(loaded.profile, earlier); };
    if (std::ranges::none_of(views, has_it)) {
      fail(
          "{} is of another run than {}; --since takes an earlier snapshot of the same run, and `tally diff` compares "
          "two runs",
          file, views.back().file);
    }
    for (LoadedView& loaded : views) {
      if (has_it(loaded)) subtract_snapshot(loaded, file, earlier);
    }
  }
  for (LoadedView& loaded : views) {
    choose_part(loaded, view);
    if (options.sum_threads && !(view.threads.empty() && view.since.empty())) forget_thread_ids(loaded.profile);
    loaded.metric = require_metric(loaded.profile, view.metric, loaded.file);
  }
}

}  // namespace

std::string ViewOptions::describe_part() const {
  std::vector<std::string> parts;
  if (!regions.empty()) parts.push_back(fmt::format("in region {}", fmt::join(regions, " or ")));
  if (!threads.empty()) parts.push_back(fmt::format("in thread {}", fmt::join(threads, " or ")));
  if (!since.empty()) parts.push_back(fmt::format("since {}", fmt::join(since, " and ")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

void add_part_options(std::vector<cli::Option>& options, ViewOptions& view) {
  options.push_back(
      {"--thread", &view.threads, "Keep the threads or tasks whose name or number matches; needs stacks", "GLOB"});
  options.push_back({"--region", &view.regions, "Keep what ran in the regions that match", "GLOB"});
  options.push_back({"--since", &view.since, "Subtract this earlier snapshot of the same run", "EARLIER"});
}

void add_view_options(std::vector<cli::Option>& options, ViewOptions& view) {
  options.push_back(
      {"--metric", &view.metric,
       "Sort, weigh and gate by this metric, such as calls, cpu_ns or allocations (default: instructions)", "NAME"});
  add_part_options(options, view);
}

LoadedView load_weighted_view(const std::vector<WeightedFile>& files, const ViewOptions& view, SumOptions options) {
  std::vector<LoadedView> views;
  views.push_back(load_whole(files, view, options));
  apply(views, view, options);
  return std::move(views.front());
}

LoadedView load_view(const std::vector<std::string>& files, const ViewOptions& view, SumOptions options) {
  return load_weighted_view(files_in(files), view, options);
}

std::vector<LoadedView> load_views(const std::vector<std::string>& files, const ViewOptions& view, SumOptions options) {
  std::vector<LoadedView> views(files.size());
  const auto load = [&](size_t i) {
    if (i >= files.size()) return;
    views[i] = load_whole(files_in({files[i]}), view, options);
    views[i].file = name_of({{files[i]}});
  };
  diff::for_both_sides(load);
  apply(views, view, options);
  return views;
}

void search_in_inputs(symbols::SearchOptions& search, const std::vector<std::string>& files) {
  for (const std::string& file : files) search.inputs.push_back(name_of({{file}}));
  if (files.empty()) search.inputs.emplace_back(kDefaultProfile);
}

void add_search_options(std::vector<cli::Option>& options, symbols::SearchOptions& search) {
  options.push_back(
      {"--search-dir", &search.folders, "Also look for binaries and debug info in this folder (repeatable)", "DIR"});
  options.push_back({"--source-map", &search.source_maps,
                     "Sources that were built in folder OLD are now in NEW (repeatable)", "OLD=NEW"});
}

cli::Option inlines_option(bool& inlines) {
  return {"--inlines", &inlines, "Give inlined functions rows and frames of their own; needs debug info"};
}

cli::Option syntax_option(std::string& syntax) {
  return {"--syntax", &syntax, "For x86-64: intel (default) or att", "NAME", {"intel", "att"}};
}

std::string checked_output(const std::string& path) {
  if (holds_profile(path)) fail("{} is a profile, which the output would replace; give -o another name", path);
  refuse_to_replace_a_program(path);
  return path;
}

}  // namespace tally

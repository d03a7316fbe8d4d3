// The page's data is a set of <script> elements with JSON in them, and the page parses each when a view needs it. In
// their ids, S is the side (0, and 1 for a second profile), P the part (0 for the whole run) and M the metric:
//
//   run-S                                  names, and what the page lets one choose
//   timeline-S, hosts-S                    with --trace; with --inlines, where each function was inlined
//   part-S-P, code-S-P-FUNCTION            gaps and tables; the code of the whole run and of regions
//   totals-S-P-M, arcs-S-P-M               figures of modules and functions, and of pairs of caller and callee
//   top-down-S-P-M, bottom-up-S-P-M        flame graphs
//   twins, changes-P                       with two profiles
#include "views/html/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "base/support/parallel.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/function_filter.h"
#include "views/html/change_data.h"
#include "views/html/code_collector.h"
#include "views/html/limits.h"
#include "views/html/part_data.h"
#include "views/html/parts.h"
#include "views/html/run_data.h"
#include "views/html/side.h"
#include "views/html/timeline_data.h"

// The linker names these after the file that it embeds.
extern "C" const char page_start[] asm("_binary_page_html_start");
extern "C" const char page_end[] asm("_binary_page_html_end");

namespace tally::html {
namespace {

constexpr std::string_view kDataMark = "<!-- data -->";

// The parts of one side that can be chosen.
struct Choices {
  std::vector<Part> parts;
  Json data = Json::array();
  std::vector<std::string> left_out;
};

// A part as each side has it, or null.
using PartOfSides = std::array<const Part*, 2>;
using Profiles = std::array<Profile*, 2>;

class PageWriter {
 public:
  PageWriter(std::vector<diff::NamedProfile>& runs, const Options& options, OutputFile& output)
      : options_(options), output_(output) {
    for (diff::NamedProfile& run : runs) {
      Choices& choices = choices_[sides_.size()];
      choices.parts = list_parts(run.profile, options.metric, runs.size() == 2, choices.left_out);
      sides_.emplace_back(run, options);
    }
    for (const std::string& glob : options.functions) {
      bool has_match = false;
      for (Side& side : sides_) has_match |= side.ask_for(glob);
      if (!has_match) FunctionFilter(sides_.back().shown().modules, {glob}).require_matches();
    }
  }

  // It uses up the profiles.
  std::vector<std::string> write() {
    number_parts();
    if (sides_.size() == 2) {
      twins_.emplace(Twins::Side{sides_[0].functions(), sides_[0].binaries()},
                     Twins::Side{sides_[1].functions(), sides_[1].binaries()});
    }
    for (size_t side = 0; side < sides_.size(); side++) write_run(side);
    for (size_t number = 1; number <= parts_.size(); number++) write_part(number);
    std::vector<std::string> advice = gather_advice();
    write_figures(0, {&sides_[0].shown(), twins_ ? &sides_[1].shown() : nullptr});
    if (twins_) {
      write_changes(0, sides_[0].take_recorded(), sides_[1].take_recorded());
      write_data("twins", twins_->pairs());
    }
    return advice;
  }

 private:
  // Parts with one label get one number on both sides. So do a process and its only thread, whose figures are equal.
  void number_parts() {
    std::map<std::string, size_t> numbers;
    for (size_t side = 0; side < sides_.size(); side++) {
      for (const Part& part : choices_[side].parts) {
        const std::string key = part.kind + ":" + part.label;
        const bool is_one_thread = sides_.size() == 1 && part.threads.size() == 1;
        const auto [entry, is_new] =
            numbers.try_emplace(is_one_thread ? std::to_string(part.threads[0]) : key, parts_.size() + 1);
        if (is_new) parts_.emplace_back();
        if (is_new && part.is_region()) region_count_++;
        parts_[entry->second - 1][side] = &part;
        choices_[side].data.push_back(Json::object({{"key", key},
                                                    {"kind", part.kind},
                                                    {"label", part.label},
                                                    {"fields", part.fields},
                                                    {"number", entry->second}}));
      }
    }
  }

  void write_run(size_t index) {
    Side& side = sides_[index];
    const std::string code_note = write_code(index, 0, side.recorded(), kDefaultCodeBytes);
    if (!code_note.empty()) choices_[index].left_out.push_back(code_note);
    Json data = run_data(side, options_);
    data["parts"] = choices_[index].data;
    data["leftOut"] = choices_[index].left_out;
    write_data(fmt::format("run-{}", index), std::move(data));
    if (options_.inlines) write_data(fmt::format("hosts-{}", index), side.host_data());
    if (!side.recorded().timeline.tracks.empty()) {
      write_data(fmt::format("timeline-{}", index), timeline_data(side.functions()));
    }
  }

  std::string write_code(size_t side, size_t part, const Profile& counts, size_t room) {
    const CodeCollector::Code code = sides_[side].code().collect(counts, room);
    for (const auto& [function, text] : code.texts)
      write_text(fmt::format("code-{}-{}-{}", side, part, function), text);
    return code.left_out;
  }

  void write_part(size_t number) {
    std::array<Profile, 2> shown;
    std::array<std::optional<Profile>, 2> regions;  // as recorded
    Profiles present{};
    for (size_t side = 0; side < sides_.size(); side++) {
      const Part* part = parts_[number - 1][side];
      if (part == nullptr) continue;
      if (part->is_region()) {
        regions[side] = cut_out(sides_[side].recorded(), *part);
        write_code(side, number, *regions[side], kDefaultCodeBytes / region_count_);
      }
      shown[side] = regions[side] ? sides_[side].shown_region(*regions[side]) : sides_[side].shown_threads(*part);
      present[side] = &shown[side];
    }
    write_figures(number, present);
    if (present[0] == nullptr || present[1] == nullptr) return;
    write_changes(number, std::move(regions[0]).value_or(std::move(shown[0])),
                  std::move(regions[1]).value_or(std::move(shown[1])));
  }

  void write_figures(size_t part, Profiles profiles) {
    std::array<std::optional<PartFigures>, 2> figures;
    for (size_t side = 0; side < 2; side++) {
      if (profiles[side] != nullptr) figures[side].emplace(sides_[side].functions(), *profiles[side]);
    }
    if (figures[0] && figures[1] && has_stacks(*profiles[0]) && has_stacks(*profiles[1])) {
      FlameTree::pair(figures[0]->flame(), figures[1]->flame());
    }
    for (size_t side = 0; side < 2; side++) {
      if (figures[side]) write_metrics(side, part, *profiles[side], *figures[side]);
    }
    for (size_t side = 0; side < 2; side++) {
      if (figures[side]) write_data(fmt::format("part-{}-{}", side, part), part_overview(*profiles[side]));
    }
  }

  void write_changes(size_t part, Profile before, Profile after) {
    diff::Request request{.metric = options_.metric, .part = options_.part};
    request.inlines = options_.inlines && !has_gap(after, GapKind::functions_only);
    request.search = options_.search;
    diff::Comparison comparison =
        diff::compare({sides_[0].file(), std::move(before)}, {sides_[1].file(), std::move(after)}, request);
    if (part == 0) twins_->add_renames(comparison);
    const size_t limit = RowLimits::shared_by(part == 0 ? 1 : parts_.size()).functions;
    write_data(fmt::format("changes-{}", part), twins_->changes(std::move(comparison), limit));
  }

  void write_metrics(size_t side, size_t part, const Profile& profile, PartFigures& figures) {
    const std::vector<Metric> metrics = metrics_of(profile);
    constexpr std::array kNames{"totals", "arcs", "top-down", "bottom-up"};
    const size_t kinds = has_stacks(profile) ? kNames.size() : 2;
    std::vector<std::string> texts(metrics.size() * kinds);
    parallel_for(texts.size(), [&](size_t job) {
      const Metric& metric = metrics[job / kinds];
      const size_t sharers = part > 0 ? parts_.size() * metrics.size() : metrics.size();
      const RowLimits limits =
          part == 0 && metric.name == options_.metric ? RowLimits() : RowLimits::shared_by(sharers);
      const std::string_view kind = kNames[job % kinds];
      texts[job] = script_text(kind == "totals"     ? figures.totals(metric, limits.functions)
                               : kind == "arcs"     ? figures.arcs(metric, limits.arcs)
                               : kind == "top-down" ? figures.flame().top_down(metric.name, limits.stacks)
                                                    : figures.flame().bottom_up(metric.name, limits.stacks));
    });
    for (size_t job = 0; job < texts.size(); job++) {
      write_text(fmt::format("{}-{}-{}-{}", kNames[job % kinds], side, part, job / kinds), texts[job]);
    }
  }

  std::vector<std::string> gather_advice() {
    std::vector<std::string> advice;
    size_t source_files = 0;
    for (Side& side : sides_) {
      for (const std::string& line : side.code().advice()) {
        if (std::ranges::count(advice, line) == 0) advice.push_back(line);
      }
      source_files += side.code().source_files();
    }
    if (source_files > 0) {
      advice.push_back(fmt::format("the page holds source text from {} file{}; --no-source leaves it out", source_files,
                                   source_files == 1 ? "" : "s"));
    }
    return advice;
  }

  void write_data(const std::string& id, Json data) { write_text(id, script_text(std::move(data))); }

  void write_text(const std::string& id, const std::string& text) {
    output_.write(fmt::format("<script type=\"application/json\" id=\"{}\">", id));
    output_.write(text);
    output_.write("</script>\n");
  }

  const Options& options_;
  OutputFile& output_;
  std::deque<Side> sides_;
  std::array<Choices, 2> choices_;
  std::vector<PartOfSides> parts_;  // by number, from 1
  size_t region_count_ = 0;
  std::optional<Twins> twins_;
};

}  // namespace

std::vector<std::string> write_page(std::vector<diff::NamedProfile> runs, const Options& options, OutputFile& output) {
  PageWriter writer(runs, options, output);
  const std::string_view page(page_start, page_end);
  output.write(page.substr(0, page.find(kDataMark)));
  std::vector<std::string> advice = writer.write();
  output.write(page.substr(page.find(kDataMark) + kDataMark.size()));
  return advice;
}

}  // namespace tally::html

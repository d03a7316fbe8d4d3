#include "views/html/code_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "profile/model/query.h"
#include "profile/names/demangle.h"
#include "views/annotate/facts.h"
#include "views/annotate/source_view.h"

namespace tally::html {
namespace {

using annotate::Destination;
using annotate::FileView;
using annotate::Row;

// Inline chains as a tree, in which each place is [file, line, name of the inlined function, place of its call].
class Places {
 public:
  explicit Places(const std::vector<FileView>& files) : files_(files) {}

  Json place_of(const Row& row) {
    std::optional<size_t> place;
    for (const symbols::SourceFrame& frame : row.frames) {
      const size_t file = std::ranges::find(files_, frame.at.file, &FileView::path) - files_.begin();
      const auto [entry, is_new] = ids_.try_emplace({place, frame.function, file, frame.at.line}, rows_.size());
      if (is_new) {
        rows_.push_back(
            Json::array({file < files_.size() ? Json(file) : Json(), frame.at.line,
                         place ? Json(short_name(*frame.function)) : Json(), place ? Json(*place) : Json()}));
      }
      place = entry->second;
    }
    return place ? Json(*place) : Json();
  }

  Json take() { return std::move(rows_); }

 private:
  static std::string short_name(const symbols::SourceFunction& function) {
    return shortened(function.name.empty() ? demangle(function.linkage_name) : std::string(function.name));
  }

  const std::vector<FileView>& files_;
  std::map<std::tuple<std::optional<size_t>, const symbols::SourceFunction*, size_t, u32>, size_t> ids_;
  std::vector<Json> rows_;
};

const symbols::SourceFile* source_of(const annotate::Listing& listing, std::string_view path) {
  for (const Row& row : listing.rows) {
    for (const symbols::SourceFrame& frame : row.frames) {
      if (frame.at.file == path) return frame.at.source;
    }
  }
  return nullptr;
}

// Why the text of a file is missing or in doubt, as a word that page/source.js explains; else null.
Json text_problem(const symbols::SourceFile* file, symbols::SourceFiles& sources) {
  if (file == nullptr) return "missing";
  if (!sources.read(file).lines.empty()) return sources.is_newer(*file) ? Json("newer") : Json();
  std::error_code error;
  return sources.has_rejected_text() && std::filesystem::is_regular_file(file->path, error) ? "different" : "missing";
}

Json file_data(const FileView& file, const annotate::Listing& listing, symbols::SourceFiles& sources) {
  Json lines = array_of(file.lines, [](const annotate::LineView& line) {
    if (!line.has_code) return Json::array({line.number, line.text});
    return Json::array({line.number, line.text, line.inclusive, line.own, line.values, line.with_calls.value,
                        line.with_calls.is_exact ? 1 : 0});
  });
  return Json::object({{"path", file.path},
                       {"problem", text_problem(source_of(listing, file.path), sources)},
                       {"lines", std::move(lines)}});
}

// Rows of [name, total, pairs of a row and its value], for the metrics that are known for each instruction.
Json metric_data(const annotate::Listing& listing) {
  Json metrics = Json::array();
  for (size_t metric = 0; metric < listing.metrics.size(); metric++) {
    Json values = Json::array();
    for (size_t i = 0; i < listing.rows.size(); i++) {
      const std::vector<u64>& row = listing.rows[i].values;
      if (metric < row.size() && row[metric] > 0) values.push_back(Json::array({i, row[metric]}));
    }
    const annotate::MetricTotal& total = listing.metrics[metric];
    metrics.push_back(Json::array({total.metric.name, total.total, std::move(values)}));
  }
  return metrics;
}

// Rows of [row, the call with all that it ran, is exact].
Json call_data(const annotate::Listing& listing) {
  Json calls = Json::array();
  for (size_t i = 0; i < listing.rows.size(); i++) {
    const source::InclusiveSum& cost = listing.rows[i].with_calls;
    if (cost.value > 0) calls.push_back(Json::array({i, cost.value, cost.is_exact ? 1 : 0}));
  }
  return calls;
}

Json block_data(const annotate::BasicBlock& block) {
  Json successors =
      array_of(block.successors, [](const annotate::Successor& to) { return Json::array({to.block, to.count}); });
  return Json::array(
      {block.first, block.end, block.count, block.loop_depth, block.is_loop_header, std::move(successors)});
}

}  // namespace

Json code_data(const annotate::Listing& listing, const Profile& profile, u64 total, const PartIndex& functions,
               symbols::SourceFiles& sources) {
  std::vector<annotate::Fact> facts = annotate::header_facts(listing, profile, total);
  std::ranges::move(annotate::statistics(listing), std::back_inserter(facts));
  const std::vector<FileView> files = annotate::view_source(listing, sources);
  Places places(files);

  const auto destination_data = [&](const Destination& to) {
    if (to.block != annotate::kNoBlock) return Json::array({annotate::label_of(to), to.count, to.block});
    const Function* function = function_at(profile.modules[to.module], to.address);
    const bool is_inside = function != nullptr && to.address - function->address < std::max<u64>(function->size, 1);
    return Json::array({brief_name(to.name), to.count, nullptr,
                        is_inside ? functions.link_to({to.module, function->address}) : Json()});
  };
  Json rows = array_of(listing.rows, [&](const Row& row) {
    std::vector<Json> fields{fmt::format("{:x}", row.instruction.address), row.instruction.mnemonic,
                             row.instruction.operands, places.place_of(row)};
    if (!row.reference.empty() || !row.destinations.empty() || row.instruction.is_conditional) {
      fields.insert(fields.end(), {brief_name(row.reference), array_of(row.destinations, destination_data),
                                   row.instruction.is_conditional ? Json(row.taken) : Json()});
    }
    return Json(std::move(fields));
  });
  return Json::object(
      {{"facts",
        array_of(facts, [](const annotate::Fact& fact) { return Json::array({fact.name, shortened(fact.value)}); })},
       {"files", array_of(files, [&](const FileView& file) { return file_data(file, listing, sources); })},
       {"metrics", metric_data(listing)},
       {"callMetric", listing.call_metric},
       {"calls", call_data(listing)},
       {"instructions", listing.instructions},
       {"places", places.take()},
       {"rows", std::move(rows)},
       {"blocks", array_of(listing.blocks, block_data)}});
}

}  // namespace tally::html

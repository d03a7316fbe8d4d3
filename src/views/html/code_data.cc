#include "views/html/code_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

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

Json file_data(const FileView& file) {
  Json lines = array_of(file.lines, [](const annotate::LineView& line) {
    return line.has_code ? Json::array({line.number, line.text, line.inclusive, line.own})
                         : Json::array({line.number, line.text});
  });
  return Json::object({{"path", file.path}, {"lines", std::move(lines)}});
}

Json block_data(const annotate::BasicBlock& block) {
  Json successors =
      array_of(block.successors, [](const annotate::Successor& to) { return Json::array({to.block, to.count}); });
  return Json::array(
      {block.first, block.end, block.count, block.loop_depth, block.is_loop_header, std::move(successors)});
}

}  // namespace

Json code_data(const annotate::Listing& listing, const Profile& profile, u64 total, const FunctionList& functions,
               symbols::SourceFiles& sources) {
  std::vector<annotate::Fact> facts = annotate::header_facts(listing, profile, total);
  std::ranges::move(annotate::statistics(listing), std::back_inserter(facts));
  const std::vector<FileView> files = annotate::view_source(listing, sources);
  Places places(files);

  const auto destination_data = [&](const Destination& to) {
    if (to.block != annotate::kNoBlock) return Json::array({annotate::label_of(to), to.count, to.block});
    const Function* function = function_at(profile.modules[to.module], to.address);
    const bool is_inside = function != nullptr && to.address - function->address < std::max<u64>(function->size, 1);
    return Json::array({shortened(to.name), to.count, nullptr,
                        is_inside ? functions.link_to({to.module, function->address}) : Json()});
  };
  Json rows = array_of(listing.rows, [&](const Row& row) {
    std::vector<Json> fields{fmt::format("{:x}", row.instruction.address), row.instruction.mnemonic,
                             row.instruction.operands, places.place_of(row)};
    if (!row.reference.empty() || !row.destinations.empty() || row.instruction.is_conditional) {
      fields.insert(fields.end(), {shortened(row.reference), array_of(row.destinations, destination_data),
                                   row.instruction.is_conditional ? Json(row.taken) : Json()});
    }
    return Json(std::move(fields));
  });
  return Json::object(
      {{"facts",
        array_of(facts, [](const annotate::Fact& fact) { return Json::array({fact.name, shortened(fact.value)}); })},
       {"files", array_of(files, file_data)},
       {"instructions", listing.instructions},
       {"places", places.take()},
       {"rows", std::move(rows)},
       {"blocks", array_of(listing.blocks, block_data)}});
}

}  // namespace tally::html

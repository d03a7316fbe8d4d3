#include "views/annotate/text.h"

#include <algorithm>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/annotate/assembly_table.h"
#include "views/annotate/facts.h"
#include "views/annotate/ir_listing.h"
#include "views/annotate/metric_columns.h"
#include "views/annotate/source_view.h"

namespace tally::annotate {
namespace {

std::string fact_table(const std::vector<Fact>& facts) {
  std::string text;
  for (const auto& [name, value] : facts) text += fmt::format("  {:13} {}\n", name, printable(value));
  return text;
}

std::string source_row(const LineView& line, const Listing& listing, const MetricColumns& metrics, size_t width,
                       size_t calls_width) {
  std::string own = line.has_code ? with_separators(line.own) : "";
  if (!listing.has_counts) own.clear();
  if (line.is_optimised_away) own = "optimised away";
  const std::string inclusive = line.inclusive > line.own ? with_separators(line.inclusive) : "";
  const std::string with_calls = line.with_calls.value > 0 ? inclusive_text(line.with_calls) : "";
  std::string row =
      fmt::format("{:>{}} {:>{}}{:>{}}{} {:>6} {:>6}  {}", own, width, inclusive, width, with_calls, calls_width,
                  metrics.cells(line.values), metrics.share(line.inclusive, line.values), line.number, line.text);
  row.erase(row.find_last_not_of(' ') + 1);
  return row + '\n';
}

std::set<Frame> frames_of(const std::vector<Chosen>& functions) {
  std::set<Frame> frames;
  for (const Chosen& chosen : functions) frames.insert({chosen.module, chosen.function.address});
  return frames;
}

}  // namespace

TextAnnotator::TextAnnotator(const Profile& profile, symbols::Binaries& binaries, const std::vector<Chosen>& functions,
                             const TextOptions& options)
    : profile_(profile),
      binaries_(binaries),
      options_(options),
      total_(instruction_total(profile)),
      lister_(profile, binaries, options.syntax, options.metric, frames_of(functions)) {
  if (options.explain) instrumented_.emplace(profile, binaries, functions, options.explain);
}

std::string TextAnnotator::annotate(const Chosen& chosen) {
  const Module& module = profile_.modules[chosen.module];
  if (module.architecture == Architecture::llvm_ir)
    return list_ir_function(module, chosen.function, binaries_.debug_info(chosen.module), sources_);
  const Listing listing = lister_.list(chosen.module, chosen.function);
  std::vector<Fact> facts = header_facts(listing, profile_, total_);
  for (const std::string& name : chosen.inlined) facts.push_back({"inlines", name});
  std::string text = printable(function_name(chosen.function)) + '\n' + fact_table(facts);
  if (options_.source_only) {
    text += source_table(listing);
  } else if (instrumented_) {
    text += '\n' + instrumented_->table(listing);
  } else {
    text += '\n' + assembly_table(listing, sources_, options_.unwind);
  }
  if (options_.unwind) text += '\n' + exception_tables_.describe(listing);
  return text + '\n' + fact_table(statistics(listing));
}

std::string TextAnnotator::source_table(const Listing& listing) {
  const std::vector<FileView> files = view_source(listing, sources_);
  if (files.empty()) return "\n  The function has no source lines.\n";
  const size_t width = std::max<size_t>(with_separators(listing.instructions).size() + 2, 14);
  const MetricColumns metrics(listing);
  std::string calls_heading = listing.call_metric == kInstructions ? "inclusive" : "inclusive " + listing.call_metric;
  if (listing.line_costs == nullptr) calls_heading.clear();
  size_t calls_width = calls_heading.empty() ? 0 : calls_heading.size() + 2;
  for (const FileView& file : files) {
    for (const LineView& line : file.lines) {
      if (line.with_calls.value > 0) calls_width = std::max(calls_width, inclusive_text(line.with_calls).size() + 2);
    }
  }
  std::string text;
  for (const FileView& file : files) {
    text += fmt::format("\n{:>{}} {:>{}}{:>{}}{} {:>6} {:>6}  {}\n", "instructions", width, "with inlined", width,
                        calls_heading, calls_width, metrics.headings(), "share", "line", printable(file.path));
    for (const LineView& line : file.lines) {
      if (&line != file.lines.data() && (&line)[-1].number + 1 != line.number)
        text += fmt::format("{:>{}}\n", "...", 2 * width + calls_width + metrics.headings().size() + 15);
      text += source_row(line, listing, metrics, width, calls_width);
    }
  }
  return text;
}

std::vector<std::string> TextAnnotator::advice() const {
  std::vector<std::string> lines = binaries_.advice();
  for (std::string& line : sources_.advice()) lines.push_back(std::move(line));
  if (has_gap(profile_, GapKind::functions_only)) {
    lines.emplace_back("a thread's counts are kept for whole functions, so only the headers have counts");
  }
  return lines;
}

}  // namespace tally::annotate

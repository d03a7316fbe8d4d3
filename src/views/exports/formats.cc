#include "views/exports/formats.h"

#include <algorithm>
#include <array>

#include "base/support/error.h"
#include "binary/symbols/module_choice.h"
#include "profile/analysis/inlined.h"
#include "profile/analysis/select.h"
#include "profile/model/metrics.h"
#include "views/exports/writers.h"
#include "views/pgo/exports.h"
#include "views/report/notes.h"
#include "views/source/inlines.h"

namespace tally::exports {
namespace {

template <auto write>
void for_optimiser(const Request& request) {
  const Options& options = request.options;
  write(request.profile, {.module = options.module, .search = options.search, .call_graph = options.call_graph},
        *request.file);
}

constexpr std::array kFormats{
    Format{"callgrind", "KCachegrind, callgrind_annotate", Modules::all, Needs::functions, Inlines::on_request,
           write_callgrind},
    Format{"pprof", "pprof", Modules::all, Needs::functions, Inlines::always, write_pprof},
    Format{"collapsed", "flamegraph.pl, speedscope", Modules::all, Needs::functions, Inlines::on_request,
           write_collapsed},
    Format{"perfetto", "the Perfetto timeline viewer", Modules::always_all, Needs::timeline, Inlines::never,
           write_perfetto},
    Format{"lcov", "genhtml and other coverage tools", Modules::all, Needs::instructions, Inlines::always, write_lcov},
    Format{"parquet", "DuckDB and other query engines; OUT is a folder", Modules::all, Needs::functions,
           Inlines::on_request, write_parquet, true},
    Format{"bolt", "llvm-bolt -data", Modules::own_program, Needs::instructions, Inlines::never,
           for_optimiser<pgo::export_bolt>},
    Format{"llvm", "clang -fprofile-sample-use", Modules::own_program, Needs::instructions, Inlines::always,
           for_optimiser<pgo::export_llvm>},
    Format{"gcc", "gcc -fauto-profile", Modules::own_program, Needs::instructions, Inlines::always,
           for_optimiser<pgo::export_gcc>},
    Format{"order", "lld --symbol-ordering-file", Modules::own_program, Needs::instructions, Inlines::never,
           for_optimiser<pgo::export_order>},
};

const Format* format_named(std::string_view name) {
  const auto* format = std::ranges::find(kFormats, name, &Format::name);
  if (format == kFormats.end()) fail("'{}' is not a format; see `tally export --help`", name);
  return format;
}

}  // namespace

std::span<const Format> formats() { return kFormats; }

void prepare_functions(Profile& profile, std::string_view format, const Options& options,
                       const std::vector<std::string>& threads) {
  symbols::name_functions(profile, options.search);
  if (!options.inlines) return;
  const Inlines inlines = format_named(format)->inlines;
  if (inlines == Inlines::never)
    warn("a {} export has only functions that were really called, so --inlines changes nothing", format);
  // pprof finds inlined frames from single instructions, of which a thread has no counts.
  if (inlines != Inlines::on_request && (format != "pprof" || threads.empty())) return;
  const std::vector<std::string> advice =
      source::add_inlined_frames(profile, options.search, {.is_all = true}, {threads});
  // The callgrind export reads the debug info again, and gives the same advice.
  if (format == "collapsed" || format == "parquet") std::ranges::for_each(advice, tell_user);
  if (Estimates(profile).empty() || format == "parquet") return;
  tell_user(
      "stacks count whole functions, so where one runs on several call paths, its inlined code is shared out among "
      "them in proportion");
}

void export_profile(const Profile& profile, std::string_view name, const Options& options, const std::string& path) {
  const Format* format = format_named(name);
  if (options.call_graph && name != "order") fail("--call-graph belongs to --format order; leave it out");
  if (format->modules == Modules::always_all && !options.module.empty()) {
    fail("a {} export always holds all modules; leave out --module", name);
  }
  if (format->needs != Needs::functions && options.metric != kInstructions) {
    fail("a {} export cannot show {}; leave out --metric", name, options.metric);
  }
  if (format->needs == Needs::instructions) require_instruction_counts(profile, fmt::format("--format {}", name));
  symbols::Binaries binaries(profile, options.search);
  std::optional<OutputFile> file;
  if (!format->is_folder) file.emplace(path);
  format->write(
      {profile, options, symbols::choose_modules(profile, options.module), binaries, path, file ? &*file : nullptr});
  if (file) file->commit();
  for (const std::string& advice : binaries.advice()) tell_user(advice);
  if (format->modules == Modules::own_program) return;
  for (const std::string& note : report::gap_notes(profile)) tell_user(note);
}

}  // namespace tally::exports

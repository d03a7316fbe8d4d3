#include "tool/commands/load_comparison.h"

#include <utility>

#include "binary/symbols/binary.h"
#include "views/diff/side_source.h"
#include "views/source/inlines.h"

namespace tally {

diff::Comparison load_comparison(const std::string& before, const std::string& after, ViewOptions view,
                                 diff::Request request) {
  search_in_inputs(request.search, {before, after});
  std::vector<std::string> globs = request.focus;
  globs.insert(globs.end(), request.each.begin(), request.each.end());
  // The comparison finds inlined functions itself, but a thread's counts would be too coarse for that.
  if (!view.threads.empty() && (request.inlines || !request.focus.empty())) {
    view.prepare = [&](Profile& profile) {
      symbols::name_functions(profile, request.search, globs);
      source::add_inlined_frames(profile, request.search, {request.inlines, {request.focus}},
                                 {view.threads, request.focus});
    };
  }
  std::vector<LoadedView> sides = load_views({before, after}, view, {.sum_threads = true});
  if (!view.prepare) {
    diff::for_both_sides([&](size_t side) {
      symbols::name_functions(sides[side].profile, diff::with_own_index(request.search), globs);
    });
  }
  request.metric = view.metric;
  request.part = view.describe_part();
  return diff::compare({sides[0].file, std::move(sides[0].profile)}, {sides[1].file, std::move(sides[1].profile)},
                       request);
}

}  // namespace tally

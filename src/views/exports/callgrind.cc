// The callgrind format: for each function, the line and the metrics of each instruction, its jumps, and its calls.
//
// callgrind_annotate lists a function once for each file that it has code from, and merges functions that share a
// file and a name. To make it print tally's totals, code inlined from another file counts on the line of its call, and
// a repeated name gets its address added. KCachegrind ties a function's id to the file and object in force where the id
// is defined, so no two functions share an id, even if they share a name.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/inlined.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/exports/call_sites.h"
#include "views/exports/writers.h"
#include "views/report/notes.h"

namespace tally::exports {
namespace {

constexpr std::string_view kUnknownFile = "???";

// "(7) name" the first time, and "(7)" from then on.
class NameTable {
 public:
  std::string operator()(std::string_view name) {
    const auto [entry, is_new] = ids_.try_emplace(std::string(name), ids_.size() + 1);
    return is_new ? fmt::format("({}) {}", entry->second, printable(name)) : fmt::format("({})", entry->second);
  }

 private:
  std::unordered_map<std::string, size_t> ids_;
};

struct Place {
  std::string_view object;
  std::string_view file;
  std::string name;
  u32 line = 0;
  size_t id = 0;  // 0 until the name has been written
};

// The values of all events at one address.
struct Costs {
  u64 address = 0;
  bool is_whole_function = false;  // the values are not of one instruction, so they have no line
  std::vector<u64> values;
};

// The chosen metric comes first, since readers sort by the first event. Calls have lines of their own in this format.
std::vector<Metric> events_of(const Profile& profile, const std::string& chosen) {
  std::vector<Metric> events = metrics_of(profile);
  if (chosen != kCalls) std::erase_if(events, [](const Metric& metric) { return metric.name == kCalls; });
  std::ranges::stable_partition(events, [&](const Metric& metric) { return metric.name == chosen; });
  return events;
}

std::vector<std::string> names_of(const std::vector<Metric>& metrics) {
  std::vector<std::string> names(metrics.size());
  std::ranges::transform(metrics, names.begin(), &Metric::name);
  return names;
}

std::vector<Costs> costs_of(const Module& module, const std::vector<Metric>& events) {
  std::map<std::pair<u64, bool>, std::vector<u64>> rows;
  for (size_t i = 0; i < events.size(); i++) {
    for (const auto& [address, value] : address_values(module, events[i].name)) {
      rows.try_emplace(rows.end(), {address, events[i].is_per_function}, events.size())->second[i] = value;
    }
  }
  std::vector<Costs> costs;
  costs.reserve(rows.size());
  for (auto& [key, values] : rows) costs.push_back({key.first, key.second, std::move(values)});
  return costs;
}

class Writer {
 public:
  explicit Writer(const Request& request)
      : request_(request),
        profile_(request.profile),
        events_(events_of(profile_, request.options.metric)),
        instructions_at_(std::ranges::find(events_, kInstructions, &Metric::name) - events_.begin()),
        calls_(call_sites(profile_, names_of(events_), [&](Frame frame) { return request.wants(frame); })) {}

  void write() {
    write_header();
    for (ModuleId id = 0; id < profile_.modules.size(); id++) {
      if (request_.is_chosen[id]) write_module(id);
    }
    for (const Frame placeholder : {kLostFrames, kFoldedCalls, kFoldedMiddle, kOutside}) {
      if (calls_.contains(placeholder)) write_function(placeholder, {});
    }
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    request_.file->write(fmt::format(format, std::forward<Args>(args)...) + '\n');
  }

  void write_header() {
    line("# callgrind format\nversion: 1\ncreator: tally {}", TALLY_VERSION);
    if (!profile_.commands.empty()) line("cmd: {}", printable(command_text(profile_.commands[0])));
    if (!has_stacks(profile_)) line("desc: Calls: their inclusive costs are missing, as no stacks were recorded");
    for (const std::string& note : report::gap_notes(profile_)) line("desc: Note: {}", printable(note));
    std::vector<std::string> names;
    std::vector<u64> totals;
    for (const Metric& event : events_) {
      names.push_back(event.name == kInstructions ? "Ir" : event.name);
      if (event.kind != MetricKind::exact) line("desc: {}: {}", event.name, report::describe_kind(event));
      u64& total = totals.emplace_back();
      for (ModuleId id = 0; id < profile_.modules.size(); id++) {
        if (request_.is_chosen[id]) add_to(total, total_of(profile_.modules[id], event.name));
      }
    }
    line("positions: instr line\nevents: {}\nsummary: {}", fmt::join(names, " "), fmt::join(totals, " "));
  }

  Place& place_of(Frame frame) {
    const auto [entry, is_new] = places_.try_emplace(frame, Place{kUnknownFile, kUnknownFile});
    Place& place = entry->second;
    if (!is_new) return place;
    place.name = frame == kOutside ? "[other callers]" : frame_name(profile_, frame);
    if (frame.module == kNoModule) return place;
    place.object = profile_.modules[frame.module].path;
    const auto frames = request_.is_chosen[frame.module]
                            ? request_.binaries.debug_info(frame.module).frames_at(frame.address)
                            : std::vector<symbols::SourceFrame>();
    if (!frames.empty() && !frames.back().at.file.empty()) {
      place.file = frames.back().at.file;
      place.line = frames.back().at.line;
    }
    if (const Attribute* inlined = find_inlined(profile_, frame); inlined != nullptr && !inlined->value.empty())
      place.file = inlined->value;
    if (!names_in_use_.emplace(place.file, place.name).second) {
      place.name += fmt::format(" ({:#x} in {})", frame.address, base_name(place.object));
    }
    return place;
  }

  std::string function_id(Frame frame) {
    Place& place = place_of(frame);
    if (place.id != 0) return fmt::format("({})", place.id);
    place.id = ++function_count_;
    return fmt::format("({}) {}", place.id, printable(place.name));
  }

  // Switches the file only for text that the function takes from elsewhere without a call, as by #include.
  u32 line_of(Frame function, u64 address) {
    if (function.module == kNoModule) return 0;
    const std::string_view own_file = place_of(function).file;
    const auto frames = request_.binaries.debug_info(function.module).frames_at(address);
    const auto own = std::ranges::find(frames, own_file, [](const auto& frame) { return frame.at.file; });
    symbols::SourceLine at{own_file};
    if (own != frames.end()) {
      at = own->at;
    } else if (!frames.empty() && frames.back().at.line != 0) {
      at = frames.back().at;
    }
    if (std::exchange(current_file_, at.file) != at.file) line("fi={}", files_(at.file));
    return at.line;
  }

  void write_module(ModuleId id) {
    const Module& module = profile_.modules[id];
    const std::vector<Costs> counts = costs_of(module, events_);
    auto first = counts.begin();
    for (size_t i = 0; i < module.functions.size(); i++) {
      const u64 limit = i + 1 < module.functions.size() ? module.functions[i + 1].address : ~u64{0};
      const auto last = std::ranges::lower_bound(first, counts.end(), limit, {}, &Costs::address);
      const Frame function{id, module.functions[i].address};
      if (first != last || calls_.contains(function)) write_function(function, {first, last});
      first = last;
    }
  }

  void write_function(Frame function, std::span<const Costs> costs) {
    const Place& place = place_of(function);
    current_file_ = place.file;
    line("\nob={}\nfl={}\nfn={}", objects_(place.object), files_(place.file), function_id(function));
    for (const Costs& cost : costs) {
      const u32 number = cost.is_whole_function ? 0 : line_of(function, cost.address);
      line("{:#x} {} {}", cost.address, number, fmt::join(cost.values, " "));
      if (!cost.is_whole_function) write_jumps(function, cost, number);
    }
    for (const CallSite& call : calls_[function]) {
      const u32 number = line_of(function, call.address);
      const Place& callee = place_of(call.callee);
      if (callee.object != place.object) line("cob={}", objects_(callee.object));
      if (callee.file != current_file_) line("cfi={}", files_(callee.file));
      line("cfn={}", function_id(call.callee));
      line("calls={} {:#x} {}\n{:#x} {} {}", call.calls, call.callee.module == kNoModule ? 0 : call.callee.address,
           callee.line, call.address, number, fmt::join(call.inclusive, " "));
    }
  }

  void write_jumps(Frame function, const Costs& from, u32 from_line) {
    const u64 count = from.values[instructions_at_];
    const Module& module = profile_.modules[function.module];
    for (const Edge& edge : std::ranges::equal_range(module.edges, from.address, {}, &Edge::from)) {
      if (edge.kind != EdgeKind::jump || edge.to_module != function.module) continue;
      if (function_at(module, edge.to) != function_at(module, edge.from)) continue;
      const std::string_view file = current_file_;
      const auto frames = request_.binaries.debug_info(function.module).frames_at(edge.to);
      const auto own = std::ranges::find(frames, file, [](const auto& frame) { return frame.at.file; });
      const std::string counts = edge.count < count && !edge.indirect ? fmt::format("jcnd={}/{}", edge.count, count)
                                                                      : fmt::format("jump={}", edge.count);
      line("{} {:#x} {}\n{:#x} {}", counts, edge.to, own != frames.end() ? own->at.line : from_line, from.address,
           from_line);
    }
  }

  const Request& request_;
  const Profile& profile_;
  std::vector<Metric> events_;
  size_t instructions_at_;  // in events_
  std::map<Frame, std::vector<CallSite>> calls_;
  std::map<Frame, Place> places_;
  std::set<std::pair<std::string_view, std::string>> names_in_use_;
  std::string_view current_file_;
  NameTable objects_;
  NameTable files_;
  size_t function_count_ = 0;
};

}  // namespace

void write_callgrind(const Request& request) {
  Writer(request).write();
  if (!has_stacks(request.profile))
    tell_user("the profile has no stacks, so calls have no inclusive costs; record with --stacks for those");
}

}  // namespace tally::exports

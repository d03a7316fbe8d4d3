#include "tool/valgrind/part_writer.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <map>

#include "base/support/text.h"
#include "binary/symbols/binary.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/exports/call_sites.h"

namespace tally::valgrind {
namespace {

using Values = std::vector<u64>;
using Costs = std::map<u64, Values>;  // by address

void add_values(Values& sum, const Values& more) {
  sum.resize(more.size());
  std::ranges::transform(sum, more, sum.begin(), std::plus());
}

bool is_stub(const Function* function) { return function != nullptr && function->symbol.ends_with("@plt"); }

// callgrind charges a PLT stub to its callers, each by its share of the calls.
void move_stubs_to_callers(const Module& module, ModuleId id, Costs& costs) {
  std::map<const Function*, std::vector<const Edge*>> calls;
  for (const Edge& edge : module.edges) {
    const Function* target = edge.to_module == id ? function_starting_at(module, edge.to) : nullptr;
    if (is_stub(target) && !is_stub(function_at(module, edge.from))) calls[target].push_back(&edge);
  }
  for (const auto& [stub, edges] : calls) {
    Values left;
    for (auto row = costs.lower_bound(stub->address); row != costs.end() && function_at(module, row->first) == stub;) {
      add_values(left, row->second);
      row = costs.erase(row);
    }
    u64 calls_left = 0;
    for (const Edge* edge : edges) calls_left += edge->count;
    for (const Edge* edge : left.empty() ? std::vector<const Edge*>() : edges) {
      Values share = left;
      for (size_t i = 0; i < left.size(); i++) {
        share[i] = static_cast<u64>(static_cast<long double>(left[i]) * edge->count / calls_left);
        left[i] -= share[i];
      }
      calls_left -= edge->count;
      add_values(costs[edge->from], share);
    }
  }
}

class PartWriter {
 public:
  PartWriter(const record::Part& part, const Options& options)
      : part_(part), profile_(part.profile), options_(options), events_(options), binaries_(profile_, {}) {}

  WrittenPart write(bool is_first) {
    totals_.resize(events_.names().size());
    if (options_.is_callgrind) calls_ = exports::call_sites(profile_, events_.metrics(), [](Frame) { return true; });
    for (ModuleId id = 0; id < profile_.modules.size(); id++) write_module(id);
    const std::string body = std::exchange(text_, {});
    options_.is_callgrind ? write_callgrind_header(is_first) : write_cachegrind_header();
    text_ += body;
    line("{}: {}", options_.is_callgrind ? "\ntotals" : "summary", fmt::join(totals_, " "));
    return {std::move(text_), totals_};
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  std::string command() const { return printable(fmt::format("{}", fmt::join(part_.command, " "))); }

  void describe_caches() {
    const record::Options& recording = options_.recording;
    for (const auto& [name, cache] :
         {std::pair("I1", recording.fetch_cache), {"D1", recording.data_cache}, {"LL", recording.last_cache}}) {
      if (!options_.shows_caches) break;
      line("desc: {} cache: {} B, {} B, {}-way associative", name, u64{cache.sets} * cache.ways * cache.line,
           cache.line, cache.ways);
    }
  }

  void write_callgrind_header(bool is_first) {
    if (is_first)
      line("# callgrind format\nversion: 1\ncreator: tally {}\npid: {}\ncmd:  {}", TALLY_VERSION, part_.process,
           command());
    line("part: {}", part_.number);
    if (part_.thread != 0) line("thread: {}", part_.thread);
    line("");
    describe_caches();
    line("desc: Trigger: {}\n\npositions: {}", printable(part_.trigger),
         !options_.dumps_instructions ? "line"
         : options_.dumps_lines       ? "instr line"
                                      : "instr");
    line("events: {}\nsummary: {}", fmt::join(events_.names(), " "), fmt::join(totals_, " "));
  }

  void write_cachegrind_header() {
    describe_caches();
    line("cmd: {}\nevents: {}", command(), fmt::join(events_.names(), " "));
  }

  // `kind` is "ob", "fl" or "fn". Names of one kind share their numbers, whichever line they are on.
  void write_name(std::string_view key, std::string_view kind, std::string_view name) {
    const std::string text = name.empty() ? "???" : printable(name);
    if (!options_.is_callgrind || !options_.compresses_strings) return line("{}={}", key, text);
    const auto [entry, is_new] = numbers_.try_emplace({kind, text}, numbers_.size() + 1);
    is_new ? line("{}=({}) {}", key, entry->second, text) : line("{}=({})", key, entry->second);
  }

  symbols::SourceLine source_at(Frame place) { return binaries_.debug_info(place.module).line_at(place.address); }

  std::string position(u64 address, u32 number) const {
    if (!options_.dumps_instructions) return std::to_string(options_.dumps_lines ? number : 0);
    return options_.dumps_lines ? fmt::format("{:#x} {}", address, number) : fmt::format("{:#x}", address);
  }

  void write_module(ModuleId id) {
    const Module& module = profile_.modules[id];
    const std::vector<std::string>& metrics = events_.metrics();
    Costs costs;
    for (size_t i = 0; i < metrics.size(); i++) {
      for (const auto& [address, value] : address_values(module, metrics[i])) {
        costs.try_emplace(address, metrics.size()).first->second[i] = value;
      }
    }
    if (options_.is_callgrind && options_.skips_stubs) move_stubs_to_callers(module, id, costs);
    auto next = costs.begin();
    for (const Function& function : module.functions) {
      // By file, line and address.
      std::map<std::tuple<std::string_view, u32, u64>, Values> rows;
      for (; next != costs.end() && function_at(module, next->first) == &function; ++next) {
        const symbols::SourceLine source = source_at({id, next->first});
        add_values(
            rows[{source.file, options_.dumps_lines ? source.line : 0, options_.dumps_instructions ? next->first : 0}],
            next->second);
      }
      const Frame frame{id, function.address};
      // Frames that were open all along have calls with nothing in them.
      std::erase_if(calls_[frame],
                    [](const exports::CallSite& call) { return call.calls == 0 && call.inclusive[0] == 0; });
      if (rows.empty() && (calls_[frame].empty() || is_stub(&function))) continue;
      begin_function(frame);
      for (const auto& [key, values] : rows) {
        const auto [file, number, address] = key;
        change_file(frame, file);
        add_values(totals_, events_.convert(values));
        line("{} {}", position(address, number), fmt::join(events_.convert(values), " "));
      }
      for (const exports::CallSite& call : calls_[frame]) write_call(frame, call);
    }
  }

  void begin_function(Frame function) {
    file_ = source_at(function).file;
    if (options_.is_callgrind) {
      line("");
      write_name("ob", "ob", profile_.modules[function.module].path);
    }
    write_name("fl", "fl", file_);
    write_name("fn", "fn", frame_name(profile_, function));
  }

  void change_file(Frame function, std::string_view file) {
    if (std::exchange(file_, file) == file) return;
    write_name(options_.is_callgrind ? "fi" : "fl", "fl", file);
    if (!options_.is_callgrind) write_name("fn", "fn", frame_name(profile_, function));
  }

  void write_call(Frame caller, const exports::CallSite& call) {
    const Frame callee = call.callee;
    if (callee.module == kNoModule) return;
    if (options_.skips_stubs && is_stub(function_starting_at(profile_.modules[callee.module], callee.address))) return;
    const symbols::SourceLine site = source_at({caller.module, call.address});
    const symbols::SourceLine target = source_at(callee);
    change_file(caller, site.file);
    if (callee.module != caller.module) write_name("cob", "ob", profile_.modules[callee.module].path);
    if (target.file != file_) write_name("cfi", "fl", target.file);
    write_name("cfn", "fn", frame_name(profile_, callee));
    line("calls={} {}\n{} {}", call.calls, position(callee.address, target.line), position(call.address, site.line),
         fmt::join(events_.convert(call.inclusive), " "));
  }

  const record::Part& part_;
  const Profile& profile_;
  const Options& options_;
  Events events_;
  symbols::Binaries binaries_;
  std::map<Frame, std::vector<exports::CallSite>> calls_;
  std::map<std::pair<std::string_view, std::string>, size_t> numbers_;
  std::string_view file_;
  std::string text_;
  Values totals_;
};

}  // namespace

WrittenPart write_part(record::Part& part, const Options& options, bool is_first) {
  symbols::name_functions(part.profile, {});
  return PartWriter(part, options).write(is_first);
}

}  // namespace tally::valgrind

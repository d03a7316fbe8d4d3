#include <algorithm>
#include <cctype>
#include <tuple>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/file.h"
#include "profile/format/container.h"
#include "profile/format/text.h"
#include "profile/format/words.h"
#include "profile/model/enum_names.h"
#include "profile/model/query.h"

namespace tally {
namespace {

using format::to_word;

// Names made from paths, rather than numbers, keep two dumps alike when one has a module more.
std::vector<std::string> short_names(const std::vector<Module>& modules) {
  constexpr size_t kMaxLength = 48;
  const auto is_odd = [](char c) {
    return std::isalnum(static_cast<u8>(c)) == 0 && std::string_view(".+-[]").find(c) == std::string_view::npos;
  };
  std::vector<std::string> names;
  std::unordered_map<std::string, size_t> uses;
  for (const Module& module : modules) {
    std::string name(base_name(module.path).substr(0, kMaxLength));
    std::ranges::replace_if(name, is_odd, '_');
    if (name.empty()) name = "_";
    const size_t use = ++uses[name];
    names.push_back(use == 1 ? name : fmt::format("{}~{}", name, use));
  }
  return names;
}

class TextWriter {
 public:
  TextWriter(const Profile& profile, const std::function<void(std::string_view)>& write)
      : profile_(profile), write_(write), names_(short_names(profile.modules)) {}

  void write_all() {
    line("{} {}", kTextMagic, format::kVersion);
    write_summary();
    write_counts();
    if (profile_.timeline != Timeline{}) write_timeline(profile_.timeline);
    for (const RegionPart& part : profile_.region_parts) {
      line("\npart{}", words(part.regions));
      TextWriter(part.counts, write_).write_counts();
    }
    line("\nend");
  }

 private:
  template <typename... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    line_ += fmt::format(format, std::forward<Args>(args)...);
  }

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add(format, std::forward<Args>(args)...);
    write_(line_ += '\n');
    line_.clear();
  }

  // Each after a space.
  static std::string words(const std::vector<std::string>& list) {
    std::string text;
    for (const std::string& word : list) text += " " + to_word(word);
    return text;
  }

  static std::string word_if_any(const std::string& text) { return text.empty() ? "" : " " + to_word(text); }

  void write_summary() {
    line("runs {}", profile_.runs);
    for (const Run& run : profile_.recordings) {
      line("recording {} {} {}{}", to_word(run.id), run.snapshot, run.since, word_if_any(run.exit));
    }
    for (const std::vector<std::string>& command : profile_.commands) line("command{}", words(command));
    for (const Label& label : profile_.labels) line("label {} {}", to_word(label.key), to_word(label.value));
    for (const Gap& gap : profile_.gaps) {
      line("gap {} {} {} {}", word_for(gap.kind), place({gap.module, gap.address}), gap.count, to_word(gap.detail));
    }
    for (const Process& process : profile_.processes) {
      line("process {} {} {} {} {} {}{}", process.id, process.parent, process.order, to_word(process.name),
           process.instructions, to_word(process.exit), words(process.command));
    }
    for (const auto& [name, runs] : profile_.regions) {
      line("region {} {} {} {}", to_word(name), runs.count, runs.least, runs.greatest);
    }
  }

  void write_counts() {
    for (const Metric& metric : profile_.metrics) {
      add("metric {} {} {}", metric.name, to_word(metric.unit), word_for(metric.kind));
      if (metric.samples > 0) add(" samples {}", metric.samples);
      if (metric.runs_without > 0) add(" runs_without {}", metric.runs_without);
      line("{}{}", metric.is_peak ? " peak" : "", metric.is_per_function ? " per_function" : "");
    }
    for (ModuleId id = 0; id < profile_.modules.size(); id++) write_module(id);
    for (const Thread& thread : profile_.threads) write_thread(thread);
  }

  std::string place(Frame frame) const {
    if (frame == kFoldedCalls) return std::string(kFoldedCallsWord);
    if (frame == kFoldedMiddle) return std::string(kFoldedMiddleWord);
    const std::string name = frame.module == kNoModule ? "*" : names_[frame.module];
    return frame.address == 0 ? name : fmt::format("{}:{:#x}", name, frame.address);
  }

  std::string symbol_comment(Frame frame) const {
    if (frame.module == kNoModule) return "";
    const Function* function = function_starting_at(profile_.modules[frame.module], frame.address);
    return function == nullptr || function->symbol.empty() ? "" : "  # " + to_word(function->symbol);
  }

  void write_module(ModuleId id) {
    const Module& module = profile_.modules[id];
    add("\nmodule {} {} architecture {}", names_[id], to_word(module.path), word_for(module.architecture));
    if (!module.build_id.empty()) add(" build_id {}", to_word(module.build_id));
    if (!module.content_hash.empty()) add(" hash {}", to_word(module.content_hash));
    if (!module.code_hash.empty()) add(" code {}", to_word(module.code_hash));
    line("{}", module.is_program ? " program" : "");
    for (const std::string& path : module.other_paths) line("  path {}", to_word(path));
    write_code(id);
    for (const Attribute& attribute : module.attributes) {
      line("  attribute {:#x} {} {}", attribute.address, to_word(attribute.key), to_word(attribute.value));
    }
    for (const Series& series : module.series) {
      for (const Series::Row& row : series.rows) {
        line("  at {:#x} {} {}{}", row.place, series.metric, row.value, word_if_any(series.system_call));
      }
    }
  }

  // Functions, blocks and edges together, by address.
  void write_code(ModuleId id) {
    const Module& module = profile_.modules[id];
    auto block = module.blocks.begin();
    auto edge = module.edges.begin();
    const auto write_rows_before = [&](const Function* next) {
      const auto is_due = [&](u64 address) { return next == nullptr || address < next->address; };
      for (;;) {
        const bool has_block = block != module.blocks.end() && is_due(block->address);
        const bool has_edge = edge != module.edges.end() && is_due(edge->from);
        if (!has_block && !has_edge) return;
        if (has_block && (!has_edge || block->address <= edge->from)) {
          write_block(module, *block++);
        } else {
          write_edge(id, *edge++);
        }
      }
    };
    for (const Function& function : module.functions) {
      write_rows_before(&function);
      add("  function {:#x} {} {}", function.address, function.size, function.calls);
      line("{}", word_if_any(function.symbol));
    }
    write_rows_before(nullptr);
  }

  void write_block(const Module& module, const Block& block) {
    add("    block {:#x} {} lengths", block.address, block.count);
    for (const u8 length : module.lengths_of(block)) add(" {}", length);
    line("");
  }

  void write_edge(ModuleId id, const Edge& edge) {
    const std::string module = edge.to_module == id ? "" : names_[edge.to_module] + ":";
    line("      {} {:#x} {}{:#x} {}{}", word_for(edge.kind), edge.from, module, edge.to, edge.count,
         edge.indirect ? " indirect" : "");
  }

  void write_thread(const Thread& thread) {
    line("\nthread {} {} {} {}{}", thread.process, thread.id, word_for(thread.kind), to_word(thread.name),
         word_if_any(thread.program));
    const Activations& activations = thread.activations;
    if (activations.count > 0) {
      line("  activations {} {} {}", activations.count, activations.least, activations.greatest);
    }
    for (const Figure& figure : thread.figures) {
      line("  figure {} {}{}{}", figure.name, figure.value, figure.is_greatest ? " greatest" : "",
           figure.place == Frame{} ? "" : " at " + place(figure.place));
    }
    write_tree(thread);
    for (const FoldedTotal& total : thread.folded) {
      line("  folded {} {} {} {} {}{}", place(total.caller), place(total.callee), total.calls, total.self,
           total.inclusive, symbol_comment(total.callee));
    }
  }

  void write_tree(const Thread& thread) {
    std::vector<std::tuple<u64, const Series*, u64>> values;
    for (const Series& series : thread.series) {
      for (const Series::Row& row : series.rows) values.emplace_back(row.place, &series, row.value);
    }
    std::ranges::sort(values);
    auto next_value = values.begin();
    std::vector<u32> depths(thread.stacks.size());
    for (u32 i = 0; i < thread.stacks.size(); i++) {
      const StackNode& node = thread.stacks[i];
      depths[i] = node.parent == kNoNode ? 0 : depths[node.parent] + 1;
      add("  frame {} {} {} {}", depths[i], place(node.frame), node.calls, node.self);
      if (node.site != 0) add(" site {:#x}", node.site);
      line("{}{}", i == thread.open_node ? " open" : "", symbol_comment(node.frame));
      for (; next_value != values.end() && std::get<0>(*next_value) == i; ++next_value) {
        const auto [index, series, value] = *next_value;
        line("    value {} {}{}", series->metric, value, word_if_any(series->system_call));
      }
    }
  }

  void write_timeline(const Timeline& timeline) {
    line("\ntimeline {}", timeline.instructions_per_second);
    for (size_t i = 0; i < timeline.frames.size(); i++) {
      line("  slice {} {}{}", i, place(timeline.frames[i]), symbol_comment(timeline.frames[i]));
    }
    for (const Track& track : timeline.tracks) {
      line("track {} {} {} {}", track.process, track.id, word_for(track.kind), to_word(track.name));
      for (const std::vector<u8>& chunk : track.chunks) {
        line("  chunk");
        for_each_event({.chunks = {chunk}}, [&](const Event& event) {
          add("    {} {}", word_for(event.kind), event.clock);
          if (event.kind == EventKind::enter || event.frame != 0) add(" {}", event.frame);
          line("");
        });
      }
    }
  }

  const Profile& profile_;
  const std::function<void(std::string_view)>& write_;
  std::vector<std::string> names_;
  std::string line_;
};

}  // namespace

void dump_profile(const Profile& profile, const std::function<void(std::string_view)>& write) {
  TextWriter(profile, write).write_all();
}

}  // namespace tally

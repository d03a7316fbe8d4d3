#include "qemu/record/thread_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <tuple>

#include "profile/names/names.h"

namespace tally::guest {
namespace {

bool is_task(const ContextRow& context) {
  return (context.kind == ThreadKind::task || context.kind == ThreadKind::fiber) && context.function != kNone;
}

class WrapperSkipper {
 public:
  WrapperSkipper(const Snapshot& snapshot, std::span<const u32> open_nodes)
      : nodes_(snapshot.nodes), weights_(nodes_.size()), is_open_(nodes_.size()) {
    for (u32 node = nodes_.size(); node-- > 0;) {
      const NodeRow& row = nodes_[node];
      if (!is_task(snapshot.contexts[row.context])) continue;
      weights_[node] += row.self;
      if (open_nodes[row.context] == node) is_open_[node] = true;
      if (row.parent == kNone) {
        if (row.function == snapshot.contexts[row.context].function) naming_nodes_[row.context] = node;
        continue;
      }
      weights_[row.parent] += weights_[node];
      if (is_open_[node]) is_open_[row.parent] = true;
      if (row.calls + row.earlier_calls == 1) called_once_.emplace(row.parent, node);
    }
  }

  // The function that names each task, by context.
  std::map<u32, u32> functions() {
    constexpr int kMaxWrappers = 3;
    std::map<u32, u32> functions;
    for (int i = 0; i < kMaxWrappers; i++) skip_shared_functions(i == 0);
    for (const auto& [context, node] : naming_nodes_) functions[context] = nodes_[node].function;
    return functions;
  }

 private:
  // Tasks that run the same code may also call the same function through a pointer. So past the entry, a function is a
  // wrapper only if it leads different tasks to different functions.
  void skip_shared_functions(bool is_entry) {
    std::map<u32, std::vector<u32*>> sharers;
    for (auto& [context, node] : naming_nodes_) sharers[nodes_[node].function].push_back(&node);
    for (const auto& [function, nodes] : sharers) {
      std::set<u32> bodies;
      for (const u32* node : nodes) {
        if (const u32 body = body_under(*node); body != kNone) bodies.insert(nodes_[body].function);
      }
      if (nodes.size() < 2 || (!is_entry && bodies.size() < 2)) continue;
      for (u32* node : nodes) {
        if (const u32 body = body_under(*node); body != kNone) *node = body;
      }
    }
  }

  // A wrapper calls the task's function once and through a pointer, either itself or from a helper.
  u32 body_under(u32 node, int helpers = 2) const {
    const auto rank = [&](u32 child) {
      return std::tuple(nodes_[child].by_pointer != 0, is_open_[child], weights_[child]);
    };
    u32 best = kNone;
    for (auto [child, end] = called_once_.equal_range(node); child != end; ++child) {
      if (best == kNone || rank(child->second) > rank(best)) best = child->second;
    }
    if (best == kNone || nodes_[best].by_pointer != 0) return best;
    return helpers > 0 ? body_under(best, helpers - 1) : kNone;
  }

  const std::vector<NodeRow>& nodes_;
  std::vector<u64> weights_;
  std::vector<bool> is_open_;
  std::multimap<u32, u32> called_once_;  // by parent
  std::map<u32, u32> naming_nodes_;      // by context
};

// "HardFault" and "hard_fault" both become "hardfault".
std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

std::string name_of(Frame frame, std::string_view cause, const ModuleList& modules) {
  const Image* image = modules.image(frame.module);
  if (image == nullptr) return symbol_name("", frame.address);
  const std::string_view usual = image->symbol_at(frame.address);
  if (cause.empty()) return symbol_name(usual, frame.address);
  const std::string wanted = letters_of(cause);
  const auto names_cause = [&](const Image::Alias& alias) {
    const std::string letters = letters_of(alias.name);
    const size_t at = letters.find(wanted);
    return at != std::string::npos && std::isdigit(static_cast<unsigned char>(letters[at + wanted.size()])) == 0;
  };
  const std::vector<Image::Alias> aliases = image->aliases_at(frame.address);
  auto alias = std::ranges::find_if(aliases, names_cause);
  // The weak aliases of a default handler are each another vector's name.
  const bool is_weak =
      std::ranges::any_of(aliases, [&](const Image::Alias& one) { return one.name == usual && one.is_weak; });
  if (alias == aliases.end() && is_weak) alias = std::ranges::find(aliases, false, &Image::Alias::is_weak);
  return symbol_name(alias != aliases.end() ? alias->name : usual, frame.address);
}

}  // namespace

std::vector<std::string> names_of_contexts(GuestProcess& process, const Snapshot& snapshot,
                                           std::span<const u32> open_nodes, const ModuleList& modules) {
  const std::map<u32, u32> task_functions = WrapperSkipper(snapshot, open_nodes).functions();
  std::vector<std::string> names;
  std::map<std::string, std::set<std::string_view>> causes;
  for (u32 i = 0; i < snapshot.contexts.size(); i++) {
    const ContextRow& context = snapshot.contexts[i];
    const auto past_wrapper = task_functions.find(i);
    const u32 function = past_wrapper != task_functions.end() ? past_wrapper->second : context.function;
    if (function == kNone || function == kLostFunction) {
      names.emplace_back(context.kind == ThreadKind::thread ? "" : "[other tasks]");
      continue;
    }
    names.push_back(name_of(process.frame_of(function), context.cause, modules));
    if (context.cause[0] != '\0') causes[names.back()].insert(context.cause);
  }
  for (size_t i = 0; i < names.size(); i++) {
    const std::string_view cause = snapshot.contexts[i].cause;
    if (!cause.empty() && causes[names[i]].size() > 1) names[i] += fmt::format(" [{}]", cause);
  }
  return names;
}

}  // namespace tally::guest

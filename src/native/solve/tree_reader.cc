// The nodes lie in the order in which they were made, so one pass sees every parent before its children. Three kinds
// become no node of the profile: a signal's frame, whose children are roots; an alias, whose calls belong to the frame
// that it leads to; and the cells that only hold buckets.
#include "native/solve/tree_reader.h"

#include <cstring>
#include <utility>

#include "native/abi/call_tree.h"
#include "native/abi/position.h"

namespace tally::solve {
namespace {

using abi::Node;

// Frames and keys repeat, and finding out what one stands for takes searches.
template <typename Value>
class Memo {
 public:
  template <typename Find>
  const Value& get(u32 key, const Find& find) {
    if (entries_.empty()) entries_.resize(kSize);
    auto& [known, value] = entries_[key * TALLY_HASH_FACTOR / (~0U / kSize + 1)];
    if (std::exchange(known, key) != key) value = find(key);
    return value;
  }

 private:
  static constexpr u32 kSize = 4096;
  std::vector<std::pair<u32, Value>> entries_;
};

class TreeReader {
 public:
  TreeReader(const WindowView& window, const WindowCopy& copy, const ProcessModules& modules)
      : window_(window), copy_(copy), modules_(modules), header_(copy.read<abi::Window>(TALLY_WINDOW_HEADER)) {}

  Trees run() {
    constexpr u32 kNodesAtOnce = 4096;
    u32 count = std::min(header_.nodes, abi::kMaxNodes);
    // A running thread may have mapped more since the window was looked at.
    while (count > 0 && !window_.is_mapped(abi::node_offset(count - 1))) count--;
    trees_.places.resize(count);
    is_stub_.resize(count);
    const std::vector<u32> open_nodes = read_threads();
    if (trees_.threads.size() == 1) trees_.threads[0].stacks.reserve(count);
    std::vector<Node> nodes;
    for (u32 first = 0; first < count; first += nodes.size()) {
      nodes.resize(std::min(count - first, first == 0 ? abi::kFirstNodes : kNodesAtOnce));
      window_.read_into(abi::node_offset(first), {reinterpret_cast<u8*>(nodes.data()), nodes.size() * sizeof(Node)});
      for (u32 i = 0; i < nodes.size(); i++) add(first + i, nodes[i]);
    }
    for (u32 i = 0; i < open_nodes.size(); i++) {
      if (const Place open = trees_.place_of(open_nodes[i]); open.thread == i) trees_.threads[i].open_node = open.node;
    }
    return std::move(trees_);
  }

 private:
  using Place = Trees::Place;

  // Returns each thread's innermost open node.
  std::vector<u32> read_threads() {
    std::vector<u32> open_nodes;
    for (u64 offset = header_.last_thread, bound = TALLY_WINDOW; offset != 0 && offset < bound;) {
      const auto record = copy_.read<abi::ThreadRecord>(offset);
      bound = std::exchange(offset, record.previous);
      if (abi::node_index(record.root) >= trees_.places.size()) continue;
      trees_.places[abi::node_index(record.root)].thread = static_cast<u32>(trees_.threads.size());
      trees_.threads.push_back({.id = record.tid, .name = {record.name, strnlen(record.name, sizeof record.name)}});
      open_nodes.push_back(record.open_node != 0 ? record.open_node : header_.node);
    }
    return open_nodes;
  }

  // The instruction that a key's calls come from, as a module and an address.
  Frame find_site(u32 key) const {
    const u32 site = abi::is_in_heap(key) ? copy_.read<abi::FrameLink>(key).site : key;
    const ProcessModules::Entry* entry = modules_.area_holding(site);
    if (entry == nullptr) return {};
    const abi::Graph& graph = *entry->graph;
    u32 block = site - entry->record.area;
    if (block >= entry->record.sites) {
      const u32 index = (block - entry->record.sites) / TALLY_SLOT_SIZE;
      block = index < graph.sites.size ? graph.sites[index].block : abi::kNone;
    }
    if (block >= graph.blocks.size || abi::shares_node(graph, block)) return {};
    u32 last = 0;
    for (abi::Cursor cursor(graph, block); !cursor.at_end(); cursor.advance()) last = cursor.original;
    return {entry->module, graph.link_base + last};
  }

  static void add_lost_instructions(Thread& thread, u64 instructions) {
    if (static_cast<i64>(instructions) > 0) thread.stacks.push_back({kLostFrames, kNoNode, 0, instructions});
  }

  void add(u32 index, const Node& node) {
    Place& place = trees_.places[index];
    if (node.key == Node::kExtensionKey) return;
    if (place.thread != kNoNode) return add_lost_instructions(trees_.threads[place.thread], node.self);
    const Place parent = abi::node_index(node.parent()) < index ? trees_.place_of(node.parent()) : Place();
    if (parent.thread == kNoNode) return;
    Thread& thread = trees_.threads[parent.thread];
    if ((node.key & Node::kIsAlias) != 0) {
      // A jump to the start of its own function is a loop.
      const Place real = node.returns_to != node.parent() ? trees_.place_of(node.returns_to) : Place();
      if (real.thread == parent.thread && real.node != kNoNode) thread.stacks[real.node].calls += node.calls;
      return;
    }
    place.thread = parent.thread;
    if (node.frame < TALLY_PROGRAM_AREA) return add_lost_instructions(thread, node.self);
    StackNode row{frames_.get(node.frame, [this](u32 id) { return modules_.frame(id); }), parent.node, node.calls,
                  static_cast<u64>(std::max<i64>(static_cast<i64>(node.self), 0))};
    if (parent.node != kNoNode && node.has(Node::kIsTailCall) && is_stub_[abi::node_index(node.parent())]) {
      row.site = thread.stacks[parent.node].site;
      row.parent = thread.stacks[parent.node].parent;
    } else if (parent.node != kNoNode) {
      const Frame site = sites_.get(node.key, [this](u32 key) { return find_site(key); });
      row.site = site.module == thread.stacks[parent.node].frame.module ? site.address : 0;
    }
    is_stub_[index] = node.has(Node::kIsStub);
    place.node = static_cast<u32>(thread.stacks.size());
    thread.stacks.push_back(row);
  }

  const WindowView& window_;
  const WindowCopy& copy_;
  const ProcessModules& modules_;
  abi::Window header_;
  Trees trees_;
  std::vector<bool> is_stub_;  // a PLT stub gives way to its target, which becomes its sibling
  Memo<Frame> frames_;
  Memo<Frame> sites_;
};

}  // namespace

Trees read_trees(const WindowView& window, const WindowCopy& copy, const ProcessModules& modules) {
  return TreeReader(window, copy, modules).run();
}

}  // namespace tally::solve

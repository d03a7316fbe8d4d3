#include "native/runtime/call_tree.h"

#include "native/abi/position.h"
#include "native/runtime/modules.h"
#include "native/runtime/sites.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

using abi::Node;

// Fills in what follows from the calling block.
void describe_site(const Module& module, u32 block, CallFacts& facts) {
  const abi::Graph& graph = module.graph();
  facts.site = module.area + block;
  if (!graph.blocks[block].is_call()) return;
  if ((graph.function_flags[graph.function_of(block)] & abi::kSwitchesStack) != 0)
    facts.flags |= Node::kCallerMaySwitch;
  if (abi::shares_node(graph, block)) return;
  const abi::Cursor end = abi::end_of_body(graph, block);
  facts.return_addresses[0] = static_cast<u32>(module.begin + end.copy);
  facts.return_addresses[1] = static_cast<u32>(module.begin + end.original);
}

u32 frame_at(u64 entry) {
  const Module* module = known_module_at(entry);
  if (module == nullptr || module->descriptor == nullptr) return abi::kLostFrame;
  const abi::Graph& graph = module->graph();
  return module->area + graph.functions.count_up_to(&abi::Function::address, module->offset_of(entry)) - 1;
}

// The node's flags that follow from its function.
u32 flags_of(u32 frame) {
  const Module* module = module_of_area(frame);
  const u8 flags = module != nullptr ? module->graph().function_flags[frame - module->area] : 0;
  return ((flags & abi::kIsStub) != 0 ? u32{Node::kIsStub} : 0) |
         ((flags & abi::kIsRegion) != 0 ? u32{Node::kIsRegion} : 0);
}

// 0 if there is no room for it.
u32 new_cell(Window& window) {
  if (!reserve_nodes(window, 1)) return 0;
  return abi::node_offset(window.header().nodes++);
}

// Null if an extension is missing and there is no room for it.
u32* bucket_of(Window& window, u32 parent, u32 bucket) {
  u32 holder = parent;
  for (u32 extensions = abi::extensions_before(bucket); extensions > 0; extensions--) {
    u32& more = window.node(holder).more;
    if (more == 0) {
      const u32 extension = new_cell(window);
      if (extension == 0) return nullptr;
      window.node(extension).key = Node::kExtensionKey;
      more = extension;
    }
    holder = more;
  }
  return &window.get<u32>(holder + abi::bucket_offset(bucket));
}

u32 find_in_ring(const Window& window, u32 first, u32 key) {
  for (u32 node = first; node != 0;) {
    if ((window.node(node).key & ~Node::kIsAlias) == key) return node;
    node = window.node(node).next != first ? window.node(node).next : 0;
  }
  return 0;
}

u32 lose_frame(Window& window, u32 parent) {
  window.header().lost_frames++;
  if (parent != window.overflow) window.node(window.overflow).returns_to = parent;
  return window.overflow;
}

// `describe` fills in a new node.
template <typename Describe>
u32 find_or_add(Window& window, u32 parent, u32 key, u32 bucket, const Describe& describe) {
  u32* first = parent != window.overflow && key != 0 ? bucket_of(window, parent, bucket) : nullptr;
  if (first == nullptr) return lose_frame(window, parent);
  if (const u32 known = find_in_ring(window, *first, key)) return *first = known;
  Node added{.key = key, .parent_and_flags = parent, .returns_to = parent};
  describe(added);
  const u32 offset = added.returns_to != window.overflow ? new_cell(window) : 0;
  if (offset == 0) return lose_frame(window, parent);
  added.next = *first != 0 ? window.node(*first).next : offset;
  window.node(offset) = added;
  if (*first != 0) window.node(*first).next = offset;
  return *first = offset;
}

// The two rules that bound a run of tail calls. Gives the frame that the jump leads to if one of them applies, else 0.
u32 frame_after_tail_call(Window& window, u32 jumper, const CallFacts& facts) {
  for (u32 node = jumper;; node = window.node(node).parent()) {
    if (window.node(node).frame == facts.frame) return node;
    if (!window.node(node).has(Node::kIsTailCall)) break;
  }
  const Node& from = window.node(jumper);
  if ((facts.flags & Node::kCameByIndirectJump) == 0 || !from.has(Node::kCameByIndirectJump) || from.has(Node::kIsStub))
    return 0;
  const u32 flags = Node::kIsTailCall | (facts.flags & ~Node::kCallerMaySwitch);
  return child_for_frame(window, from.parent(), facts_of(window, from.key).site, facts.frame, flags);
}

}  // namespace

CallFacts find_facts(const Window& window, u32 key) {
  CallFacts facts{key, 0, abi::kLostFrame};
  const abi::FrameLink* link = abi::is_in_heap(key) ? &window.get<abi::FrameLink>(key) : nullptr;
  const Module* module = module_of_area(link != nullptr ? link->site : key);
  if (link != nullptr) {
    facts.frame = link->frame;
    facts.flags = link->is_indirect ? u32{Node::kCameByIndirectJump} : 0;
    if (module != nullptr) describe_site(*module, link->site - module->area, facts);
  } else if (module != nullptr && key - module->area >= module->descriptor->sites) {
    facts.frame = frame_at(window.get<abi::Site>(key).key);
    facts.flags = Node::kCameByIndirectJump;
    describe_site(*module,
                  module->graph().sites[(key - module->area - module->descriptor->sites) / TALLY_SLOT_SIZE].block,
                  facts);
  } else if (module != nullptr) {
    const abi::Graph& graph = module->graph();
    const abi::Block& block = graph.blocks[key - module->area];
    const u32 callee = block.taken_link == abi::Link::entry ? block.taken : block.next;
    if (callee != abi::kNone) facts.frame = module->area + graph.function_of(callee);
    describe_site(*module, key - module->area, facts);
  }
  facts.flags |= flags_of(facts.frame);
  return facts;
}

const CallFacts& facts_of(Window& window, u32 key) {
  CallFacts& facts = window.calls[key * TALLY_HASH_FACTOR / (~0U / Window::kRememberedCalls + 1)];
  if (facts.key != key) facts = find_facts(window, key);
  return facts;
}

bool has_node_room(const Window& window, u32 count) {
  return window.header().nodes + u64{count} <= abi::node_index(window.nodes_mapped_end);
}

bool reserve_nodes(Window& window, u32 count) {
  constexpr u64 kLeastStep = 256 << 10;
  constexpr u64 kGreatestStep = 4 << 20;
  if (has_node_room(window, count)) return true;
  const u32 limit = process().is_recorded ? abi::kMaxNodes : process().settings.max_nodes;
  if (window.header().nodes + u64{count} > limit) return false;
  const u64 mapped = window.nodes_mapped_end - TALLY_NODES;
  const u64 step =
      greatest(align_up(u64{count} * sizeof(Node), kPage), least(greatest(mapped, kLeastStep), kGreatestStep));
  if (!map_into_window(window, window.nodes_mapped_end, static_cast<u32>(step))) return false;
  // One call is cheaper than a fault for each page.
  constexpr int kPopulate = 23;
  if (mapped >= step) sys(__NR_madvise, window.base + window.nodes_mapped_end, step, kPopulate);
  window.nodes_mapped_end += static_cast<u32>(step);
  return true;
}

u32 make_root(Window& window) {
  const u32 root = reserve_nodes(window, 2) ? new_cell(window) : 0;
  if (root == 0) return 0;
  window.node(root) = {.frame = abi::kRootFrame, .sp = ~u64{0}, .returns_to = root};
  if (window.overflow != 0) return root;
  window.overflow = new_cell(window);
  window.node(window.overflow) = {.parent_and_flags = root, .frame = abi::kLostFrame, .returns_to = root};
  return root;
}

u32 child_for_call(Window& window, u32 parent, u32 key, u32 bucket) {
  return find_or_add(window, parent, key, bucket, [&](Node& node) {
    const CallFacts& facts = facts_of(window, key);
    node.frame = facts.frame;
    node.parent_and_flags |= facts.flags & ~Node::kCameByIndirectJump;
  });
}

u32 child_for_tail_call(Window& window, u32 parent, u32 key, u32 bucket) {
  return find_or_add(window, parent, key, bucket, [&](Node& node) {
    CallFacts facts = facts_of(window, key);
    const Node& from = window.node(parent);
    node.frame = facts.frame;
    if (const u32 frame = frame_after_tail_call(window, parent, facts)) {
      node.key |= Node::kIsAlias;
      node.returns_to = frame;
      return;
    }
    // A PLT stub only passes on how it was reached.
    if (from.has(Node::kIsStub))
      facts.flags = (facts.flags & ~Node::kCameByIndirectJump) | (from.parent_and_flags & Node::kCameByIndirectJump);
    node.parent_and_flags |= Node::kIsTailCall | facts.flags;
    node.returns_to = from.returns_to;
  });
}

u32 child_for_frame(Window& window, u32 parent, u32 site, u32 frame, u32 flags) {
  const bool is_tail_call = (flags & Node::kIsTailCall) != 0;
  const u32 key = frame == abi::kSignalFrame
                      ? Node::kSignalKey
                      : link_to_entry(window, {.site = site,
                                               .frame = frame,
                                               .kind = is_tail_call ? abi::FrameLink::restored_tail_call
                                                                    : abi::FrameLink::restored_call});
  // Spread out, since a dispatch of many targets puts them all under one node.
  const u32 bucket = frame % (is_tail_call ? abi::kBuckets : TALLY_BUCKETS_IN_NODE);
  return find_or_add(window, parent, key, bucket, [&](Node& node) {
    node.frame = frame;
    node.parent_and_flags |= flags;
    if (is_tail_call) node.returns_to = window.node(parent).returns_to;
  });
}

}  // namespace tally::runtime

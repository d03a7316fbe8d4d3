// A thread has a window for each nesting of regions that it has been in, called a part, and points GS at the one that
// is current. So a region has every count and metric that the whole has, and entering it costs the same in any program.
//
//     tally_begin("a");  tally_begin("b");  tally_end();  tally_end();
//     window of {a}      window of {a, b}   of {a}        the thread's first window
//
// The place of the change is logged as one where flow ends in the old window and begins in the new, so that each can be
// solved by itself. The cost of a single run of a region is the difference of the instruction clock.
#include "native/runtime/regions.h"

#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"
#include "native/runtime/modules.h"
#include "native/runtime/sites.h"
#include "native/runtime/threads.h"
#include "native/runtime/windows.h"

namespace tally::runtime {

struct Part {
  Part* parent;  // null for the part outside all regions
  Part* next_in_bucket;
  Window* window;  // null until it is needed
  u32 hash;
  u32 length;

  // Empty for the part in which collection is toggled.
  char* name() { return reinterpret_cast<char*>(this + 1); }
};

struct OpenRegion {
  Part* own;      // has the region's name; null if a region of that name was open already
  Part* current;  // where the thread counts while this is the innermost
  u64 sp;         // of a function's frame; 0 for a region of tally.h
  u64 start;      // on the instruction clock
  u32 switches;   // the FileHeader's, at the start
  bool is_whole;  // it has run on this thread from its start
};

struct Regions {
  static constexpr u32 kBuckets = 256;

  Part outside;
  Part* buckets[kBuckets];
  Vector<OpenRegion> open;
  u32 open_functions;
  bool is_toggled;

  Part* current() { return open.size() != 0 ? open[open.size() - 1].current : &outside; }
};

namespace {

constexpr u32 kMaxNameLength = 1000;
// Each takes about five of the 65,530 mappings that a process may have.
constexpr u32 kMaxWindows = 4000;

void note_lost_region() {
  Process& self = process();
  if (self.region_windows++ <= kMaxWindows) add_note({abi::Note::lost_region});
  self.region_windows = kMaxWindows + 1;
}

Regions* regions_of(Thread& thread) {
  if (thread.regions != nullptr) return thread.regions;
  const Lock lock;
  thread.regions = static_cast<Regions*>(allocate_private(sizeof(Regions)));
  if (thread.regions != nullptr) thread.regions->outside.window = thread.window;
  if (thread.regions == nullptr) note_lost_region();
  return thread.regions;
}

struct Name {
  explicit Name(const char* given) : text(given) {
    for (; length < kMaxNameLength && text[length] != '\0'; length++) hash = hash * 33 + static_cast<u8>(text[length]);
  }
  bool is_that_of(Part& part) const {
    if (part.hash != hash || part.length != length) return false;
    for (u32 i = 0; i < length; i++) {
      if (part.name()[i] != text[i]) return false;
    }
    return true;
  }

  const char* text;
  u32 length = 0;
  u32 hash = 0;
};

// Null if there is no memory for it.
Part* part_within(Regions& regions, Part& parent, const Name& name) {
  Part*& bucket = regions.buckets[(name.hash + word(&parent) / 64) % Regions::kBuckets];
  for (Part* part = bucket; part != nullptr; part = part->next_in_bucket) {
    if (part->parent == &parent && name.is_that_of(*part)) return part;
  }
  const Lock lock;
  auto* part = process().region_windows <= kMaxWindows
                   ? static_cast<Part*>(allocate_private(sizeof(Part) + name.length + 1))
                   : nullptr;
  if (part == nullptr) {
    note_lost_region();
    return nullptr;
  }
  *part = {&parent, bucket, nullptr, name.hash, name.length};
  memcpy(part->name(), name.text, name.length);
  return bucket = part;
}

void describe(Window& window, Part& part) {
  u32 size = 0;
  for (const Part* outer = &part; outer->length != 0; outer = outer->parent) size += outer->length + 1;
  const u32 offset = allocate(window, sizeof(abi::PartRecord) + size);
  if (offset == 0) return;
  auto& record = window.get<abi::PartRecord>(offset) = {.names_size = size, .is_toggled = size == 0};
  char* names = reinterpret_cast<char*>(&record + 1);
  for (Part* outer = &part; outer->length != 0; outer = outer->parent) {
    memcpy(names, outer->name(), outer->length);
    names += outer->length + 1;
  }
  publish(window.header().part, offset);
}

// That of an outer part, if there is no room for one more.
Window& window_of(Part& part) {
  if (part.window != nullptr) return *part.window;
  {
    const Lock lock;
    Process& self = process();
    if (self.region_windows < kMaxWindows && !self.borrows_record) part.window = make_window();
    part.window != nullptr ? void(self.region_windows++) : note_lost_region();
    if (part.window != nullptr) describe(*part.window, part);
  }
  return part.window != nullptr ? *part.window : window_of(*part.parent);
}

// Null while counting is stopped, or if the part has no window.
abi::PartRecord* figures_of(const Part* part) {
  const abi::FileHeader& header = *process().file.header;
  if (part == nullptr || part->window == nullptr || part->window->header().part == 0 || header.switches % 2 != 0) {
    return nullptr;
  }
  auto& record = part->window->get<abi::PartRecord>(part->window->header().part);
  if (record.zeroings != header.zeroings) record = {record.names_size, header.zeroings};
  return &record;
}

void note_cost(const OpenRegion& region, u64 clock) {
  abi::PartRecord* figures = figures_of(region.own);
  if (figures == nullptr || region.switches != process().file.header->switches) return;
  const bool has_clock = (process().wishes & abi::kClock) != 0 || !process().is_recorded;
  figures->is_uneven |= !region.is_whole || !has_clock;
  const u64 cost = clock - region.start;
  figures->least = figures->greatest == 0 ? cost : least(figures->least, cost);
  figures->greatest = greatest(figures->greatest, cost);
}

Part& wanted_part(Regions& regions) {
  if (!process().settings.is_stand_in) return *regions.current();
  const bool is_toggled = regions.is_toggled != (regions.open_functions % 2 != 0);
  Part* toggled = is_toggled ? part_within(regions, regions.outside, Name("")) : nullptr;
  return toggled != nullptr ? *toggled : regions.outside;
}

// Returns the instruction clock at the place.
u64 change_window(Thread& thread, u64 place) {
  Window& window = window_of(wanted_part(*thread.regions));
  if (&window == thread.window) return thread.header().clock + cross(thread, place, 0);
  cross(thread, place, 1);
  const u64 clock = thread.header().clock;
  if (process().has_stacks) {
    const Lock lock;
    put_frames_aside(thread);
    move_to_window(thread, window);
    take_frames_up(thread);
  } else {
    move_to_window(thread, window);
  }
  cross(thread, place, -1);
  return clock;
}

OpenRegion* find_open(Regions& regions, const Name& name) {
  Part* part = regions.current();
  while (part->parent != nullptr && !name.is_that_of(*part)) part = part->parent;
  for (u32 i = 0; part->parent != nullptr && i < regions.open.size(); i++) {
    if (regions.open[i].own != nullptr && name.is_that_of(*regions.open[i].own)) return &regions.open[i];
  }
  return nullptr;
}

// Null if there is no memory for it. It does not change the window.
OpenRegion* push(Regions& regions, const Name& name, u64 sp) {
  Part* const outer = regions.current();
  Part* const own = find_open(regions, name) == nullptr ? part_within(regions, *outer, name) : nullptr;
  if (!regions.open.has_room()) {
    const Lock lock;
    if (!regions.open.reserve(regions.open.size() + 1)) return note_lost_region(), nullptr;
  }
  regions.open.push({own, own != nullptr ? own : outer, sp, 0, process().file.header->switches});
  regions.open_functions += sp != 0 ? 1 : 0;
  return regions.open.end() - 1;
}

// The two kinds of region need not nest in each other, so this may take one from the middle.
OpenRegion take(Regions& regions, u32 index) {
  const OpenRegion taken = regions.open[index];
  Part* current = index != 0 ? regions.open[index - 1].current : &regions.outside;
  for (u32 i = index; i + 1 < regions.open.size(); i++) {
    OpenRegion& region = regions.open[i] = regions.open[i + 1];
    Part* const part = region.own != nullptr ? part_within(regions, *current, Name(region.own->name())) : nullptr;
    region.current = current = part != nullptr ? part : current;
  }
  regions.open.pop();
  regions.open_functions -= taken.sp != 0 ? 1 : 0;
  return taken;
}

void begin(Thread& thread, const Name& name, u64 sp, u64 place) {
  Regions* regions = regions_of(thread);
  OpenRegion* region = regions != nullptr ? push(*regions, name, sp) : nullptr;
  if (region == nullptr) return;
  region->start = change_window(thread, place);
  region->is_whole = true;
  if (abi::PartRecord* figures = figures_of(region->own)) figures->count++;
}

void end(Thread& thread, u32 index, u64 place) {
  const OpenRegion region = take(*thread.regions, index);
  note_cost(region, change_window(thread, place));
}

Name name_of_function(u32 frame) {
  const Module& module = *module_of_area(frame);
  const abi::Array<abi::RegionFunction>& functions = module.descriptor->region_functions;
  const u32 index = functions.count_up_to(&abi::RegionFunction::function, frame - module.area) - 1;
  return Name(&module.descriptor->region_names[functions[index].name]);
}

// A fiber has been resumed, perhaps with its stack at another place.
void find_regions_on_new_stack(Thread& thread, u64 rsp) {
  const Window& window = *thread.window;
  for (u32 offset = thread.header().node; offset != window.root; offset = outer_of(window.node(offset))) {
    const abi::Node& node = window.node(offset);
    // A function that has only just been called begins its region itself.
    if (!node.has(abi::Node::kIsRegion) || node.sp == rsp || module_of_area(node.frame) == nullptr) continue;
    Regions* regions = regions_of(thread);
    if (regions == nullptr) return;
    const Name name = name_of_function(node.frame);
    OpenRegion* region = find_open(*regions, name);
    if (region == nullptr) push(*regions, name, node.sp);
    if (region != nullptr && region->sp != 0) region->sp = node.sp;
  }
}

bool is_open(const Thread& thread, u64 sp) {
  const Window& window = *thread.window;
  u32 node = thread.header().node;
  while (node != window.root && window.node(node).sp != sp) node = outer_of(window.node(node));
  return node != window.root;
}

}  // namespace

void begin_region(Thread& thread, const char* name, u64 place) {
  begin(thread, Name(name != nullptr && name[0] != '\0' ? name : "[no name]"), 0, place);
}

void end_region(Thread& thread, u64 place) {
  for (u32 i = thread.regions != nullptr ? thread.regions->open.size() : 0; i-- > 0;) {
    if (thread.regions->open[i].sp == 0) return end(thread, i, place);
  }
}

void toggle_collection(Thread& thread, u64 place) {
  Regions* regions = regions_of(thread);
  if (regions == nullptr) return;
  regions->is_toggled = !regions->is_toggled;
  change_window(thread, place);
}

void end_all_regions(Thread& thread) {
  if (thread.regions == nullptr) return;
  while (thread.regions->open.size() != 0) {
    note_cost(take(*thread.regions, thread.regions->open.size() - 1), thread.header().clock);
  }
}

void begin_function_region(Thread& thread, const Registers& registers) {
  abi::Node& called = thread.window->node(thread.header().node);
  const u32 frame = destination_at(registers.resume).frame;
  const Name name = name_of_function(frame);
  if (thread.regions != nullptr && find_open(*thread.regions, name) != nullptr) return;
  process().watches_frames = true;
  begin(thread, name, registers.rsp(), registers.resume);
  // The call belongs to the region.
  if (called.frame != frame || called.calls == 0) return;
  called.calls--;
  thread.window->node(thread.header().node).calls++;
}

void follow_function_regions(Thread& thread, u64 rsp, u64 place) {
  const bool has_changed_stack = thread.has_changed_stack;
  thread.has_changed_stack = false;
  if (has_changed_stack) find_regions_on_new_stack(thread, rsp);
  Regions* const regions = thread.regions;
  if (regions == nullptr || regions->open_functions == 0) return;
  for (u32 i = regions->open.size(); i-- > 0;) {
    if (regions->open[i].sp == 0 || is_open(thread, regions->open[i].sp)) continue;
    regions->open[i].is_whole &= !has_changed_stack;
    end(thread, i, place);
  }
  if (has_changed_stack) change_window(thread, place);
}

u32 innermost_region_frame(const Thread& thread) {
  const Window& window = *thread.window;
  if (thread.regions->open_functions == 0) return 0;
  for (u32 node = thread.header().node; node != window.root; node = outer_of(window.node(node))) {
    for (const OpenRegion& region : thread.regions->open) {
      if (region.sp == window.node(node).sp) return node;
    }
  }
  return 0;
}

void drop_open_regions(Thread& thread) {
  Regions* const regions = thread.regions;
  if (regions == nullptr) return;
  regions->open.clear();
  regions->open_functions = 0;
  regions->is_toggled = false;
  thread.window = regions->outside.window;
}

void forget_region_windows(Thread& thread) {
  Regions* const regions = thread.regions;
  if (regions == nullptr) return;
  regions->outside.window = thread.window;
  for (Part* part : regions->buckets) {
    for (; part != nullptr; part = part->next_in_bucket) part->window = nullptr;
  }
  // The run was counted by the parent, and has its cost there.
  for (OpenRegion& region : regions->open) region.switches--;
}

void enter_open_regions(Thread& thread, u64 place) {
  if (thread.regions != nullptr) change_window(thread, place);
}

}  // namespace tally::runtime

#include "native/runtime/contexts.h"

namespace tally::runtime {
namespace {

u32 size_class(u32 frames) { return 32 - __builtin_clz(frames | 7); }

StackFrame* allocate_frames(u32 count) {
  constexpr u64 kChunk = 1 << 20;
  Process& self = process();
  u64& free = self.free_frames[size_class(count)];
  if (const u64 reused = free) {
    free = *at<u64>(reused);
    return at<StackFrame>(reused);
  }
  const u64 size = sizeof(StackFrame) << size_class(count);
  if (self.spare_frames + size > self.spare_frames_end) {
    self.spare_frames = word(map_private(size + kChunk));
    if (self.spare_frames == 0) die("the program has no address space left for call stacks");
    self.spare_frames_end = self.spare_frames + size + kChunk;
  }
  self.spare_frames += size;
  return at<StackFrame>(self.spare_frames - size);
}

// The number of contexts that start at or below `sp`.
u32 count_up_to(u64 sp) {
  const Process& self = process();
  u32 low = 0;
  for (u32 high = self.context_count; low < high;) {
    const u32 middle = (low + high) / 2;
    self.contexts[middle].low <= sp ? low = middle + 1 : high = middle;
  }
  return low;
}

void drop(Context& context) {
  Process& self = process();
  u64& free = self.free_frames[size_class(context.count)];
  *at<u64>(word(context.frames)) = free;
  free = word(context.frames);
  for (Context* next = &context + 1; next < self.contexts + self.context_count; next++) next[-1] = *next;
  self.context_count--;
}

}  // namespace

Context* find_context(u64 sp) {
  // One stack may be carved out of another's frame, so the nearest start below need not be the one.
  for (u32 i = count_up_to(sp + kSlack); i-- > 0;) {
    if (sp <= process().contexts[i].high) return &process().contexts[i];
  }
  return nullptr;
}

void store_context(Context context, const StackFrame* frames) {
  Process& self = process();
  if (self.contexts == nullptr)
    self.contexts = static_cast<Context*>(map_private(u64{self.limits.max_contexts} * sizeof(Context)));
  if (self.contexts == nullptr) die("the program has no address space left for call stacks");
  // A stack that ended, or was abandoned, shows itself when another has its place.
  for (u32 i = count_up_to(context.high); i > 0 && self.contexts[i - 1].high >= context.low; i--) {
    Context& other = self.contexts[i - 1];
    const bool is_inside = other.low > context.low + kSlack && other.high + kSlack < context.high;
    const bool is_around = context.low > other.low + kSlack && context.high + kSlack < other.high;
    if (!is_inside && !is_around) drop(other);
  }
  if (self.context_count == self.limits.max_contexts) {
    Context* oldest = self.contexts;
    for (Context* other = self.contexts; other < self.contexts + self.context_count; other++) {
      if (self.context_clock - other->age > self.context_clock - oldest->age) oldest = other;
    }
    drop(*oldest);
  }
  context.age = self.context_clock++;
  context.frames = allocate_frames(context.count);
  memcpy(context.frames, frames, context.count * sizeof *frames);
  const u32 place = count_up_to(context.low);
  for (u32 i = self.context_count++; i > place; i--) self.contexts[i] = self.contexts[i - 1];
  self.contexts[place] = context;
}

Context take_context(Context& context, StackFrame* frames) {
  const Context taken = context;
  memcpy(frames, context.frames, context.count * sizeof *frames);
  drop(context);
  return taken;
}

}  // namespace tally::runtime

// After a switch of stacks, rsp alone does not always say whose frames these are. Go moves a goroutine's stack when it
// grows, and some coroutine libraries run all coroutines on one stretch of stack, copying each in and out. But each
// frame knows its call site, and so which return address must lie at its place. A context is the right one if the real
// stack holds those addresses, where they were or all shifted by one distance. If two contexts pass that test, they
// are the same path of calls, and either will do.
#include "native/runtime/contexts.h"

#include "native/abi/position.h"
#include "native/runtime/call_tree.h"
#include "native/runtime/modules.h"

namespace tally::runtime {

struct Contexts {
  static constexpr u32 kBuckets = 1 << 14;

  Context* newest;
  Context* oldest;
  u32 count;
  u32 numbers;
  Context* unused[32];         // by the logarithm of their size
  Context* buckets[kBuckets];  // by the page of the innermost frame
};

namespace {

// From worst to best.
enum Evidence : u8 { none, lies_between_frames, same_function, moved, verified };

struct Candidate {
  Match match;
  Evidence evidence = none;
  u64 distance = 0;  // from rsp up to the innermost open frame

  bool beats(const Candidate& other) const {
    return evidence != other.evidence ? evidence > other.evidence : distance < other.distance;
  }
};

Contexts* contexts() {
  Contexts*& all = process().contexts;
  if (all == nullptr) all = static_cast<Contexts*>(allocate_private(sizeof *all));
  return all;
}

u32 size_class(u32 frames) { return 32 - __builtin_clz(frames | 3); }

Context*& bucket_for(u64 sp) {
  return process().contexts->buckets[static_cast<u32>(sp / kPage) * TALLY_HASH_FACTOR / (~0U / Contexts::kBuckets + 1)];
}

void drop_context(Context& context) {
  Contexts& all = *process().contexts;
  Context** link = &bucket_for(context.frames()[context.count - 1].sp);
  while (*link != &context) link = &(*link)->next_in_bucket;
  *link = context.next_in_bucket;
  (context.newer != nullptr ? context.newer->older : all.newest) = context.older;
  (context.older != nullptr ? context.older->newer : all.oldest) = context.newer;
  all.count--;
  context.next_in_bucket = all.unused[size_class(context.count)];
  all.unused[size_class(context.count)] = &context;
}

bool is_same(Context& context, const SavedFrame* frames, u32 count) {
  for (u32 i = count; context.count == count && i-- > 0;) {
    const SavedFrame& frame = context.frames()[i];
    if (frame.sp != frames[i].sp || frame.site != frames[i].site || frame.frame != frames[i].frame) return false;
  }
  return context.count == count;
}

// Two stacks of one recursion differ only at their outer ends, so this works inwards from both ends.
bool is_verified(Window& window, const SavedFrame* frames, u32 count, i64 shift) {
  for (u32 step = 0; step < count; step++) {
    const SavedFrame& frame = frames[step % 2 == 0 ? count - 1 - step / 2 : step / 2];
    if (!holds_return_address(window, frame.site, frame.sp + shift)) return false;
  }
  return true;
}

Candidate judge_in_place(Window& window, const SavedFrame* frames, u32 count, u64 rsp, const Destination& destination) {
  // Larger than the frame of any function that switches stacks in its own body.
  constexpr u64 kLargestFrame = 1 << 20;
  Candidate best;
  for (u32 i = count; i-- > 0 && best.evidence < same_function;) {
    if (frames[i].frame == abi::kSignalFrame || frames[i].sp < rsp) continue;
    const bool is_innermost = i + 1 == count || frames[i + 1].frame == abi::kSignalFrame;
    if (is_innermost ? frames[i].sp - rsp > kLargestFrame : frames[i + 1].sp >= rsp) continue;
    const Evidence evidence = !is_same_unit(frames[i].frame, destination.frame)
                                  ? (is_innermost ? none : lies_between_frames)
                              : is_verified(window, frames, i + 1, 0) ? verified
                                                                      : same_function;
    if (evidence > best.evidence) best = {{.count = i + 1}, evidence, frames[i].sp - rsp};
  }
  return best;
}

Candidate judge_as_moved(Window& window, const SavedFrame* frames, u32 count, u64 rsp, u32 resumed_site) {
  // The call that comes back is near the end. A scheduler's frames follow it, if its stack lies just below this one.
  constexpr u32 kInnermost = 24;
  for (u32 i = count, end = greatest(count, kInnermost + 1) - kInnermost; i-- > end;) {
    const auto shift = static_cast<i64>(rsp - sizeof(u64) - frames[i].sp);
    if (frames[i].site == resumed_site && is_verified(window, frames, i, shift)) return {{nullptr, i, shift}, moved};
  }
  return {};
}

}  // namespace

bool holds_return_address(Window& window, u32 site, u64 sp) {
  if (site == 0) return true;
  const u32* expected = facts_of(window, site).return_addresses;
  if (expected[0] == 0) return true;
  const auto found = static_cast<u32>(tally_peek(sp));
  if (found == expected[0] || found == expected[1]) return true;
  // An indirect call has a second return point, for all targets but its first.
  const Module* module = module_of_area(site);
  if (module == nullptr || module->graph().blocks[site - module->area].exit != abi::Exit::indirect_call) return false;
  return abi::find_call_returning_to(module->graph(), found - static_cast<u32>(module->begin)) == site - module->area;
}

u32 new_context_number() { return contexts() != nullptr ? ++process().contexts->numbers : 0; }

void resume_context(Context& context) {
  if (context.twins == 0) return drop_context(context);
  context.twins--;
}

void store_context(const Context& context, const SavedFrame* frames) {
  // The stack of a fiber that has ended is never resumed, so such remains would pile up at each place.
  constexpr u32 kMaxInBucket = 256;
  if (context.count == 0 || contexts() == nullptr) return;
  Contexts& all = *process().contexts;
  Context*& bucket = bucket_for(frames[context.count - 1].sp);
  u32 seen = 0;
  u32 twins = 0;
  for (Context* other = bucket; other != nullptr; other = other->next_in_bucket) {
    const bool is_twin = is_same(*other, frames, context.count);
    // Coroutines that share a stack may be twins, and each of them comes back.
    if (is_twin) twins = other->twins + 1;
    if (!is_twin && ++seen < kMaxInBucket) continue;
    drop_context(*other);
    break;
  }
  if (all.count >= process().settings.max_contexts) drop_context(*all.oldest);

  Context*& unused = all.unused[size_class(context.count)];
  Context* stored = unused;
  if (stored != nullptr) unused = stored->next_in_bucket;
  if (stored == nullptr) {
    stored = static_cast<Context*>(allocate_private(sizeof context + (sizeof *frames << size_class(context.count))));
  }
  if (stored == nullptr) return;
  *stored = context;
  stored->twins = twins;
  memcpy(stored->frames(), frames, context.count * sizeof *frames);
  stored->next_in_bucket = bucket;
  stored->newer = nullptr;
  stored->older = all.newest;
  (all.newest != nullptr ? all.newest->newer : all.oldest) = stored;
  bucket = all.newest = stored;
  all.count++;
}

Match find_context(Window& window, u64 rsp, const Destination& destination) {
  // A fiber that starts in the middle of a function has no context, and must not cost a search of all.
  constexpr u32 kSearchedForOtherThanReturns = 1024;
  if (process().contexts == nullptr) return {};
  Candidate best;
  const auto consider = [&](Context* context, Candidate candidate) {
    candidate.match.context = context;
    if (candidate.evidence != none && (best.evidence == none || candidate.beats(best))) best = candidate;
  };
  for (u64 sp = rsp - 2 * kPage; sp <= rsp + 2 * kPage; sp += kPage) {
    for (Context* context = bucket_for(sp); context != nullptr; context = context->next_in_bucket) {
      consider(context, judge_in_place(window, context->frames(), context->count, rsp, destination));
    }
  }
  u32 searched = 0;
  for (Context* context = process().contexts->newest; context != nullptr && best.evidence < moved;
       context = context->older) {
    if (destination.resumed_site == 0 && ++searched > kSearchedForOtherThanReturns) break;
    consider(context, judge_in_place(window, context->frames(), context->count, rsp, destination));
    if (destination.resumed_site != 0)
      consider(context, judge_as_moved(window, context->frames(), context->count, rsp, destination.resumed_site));
  }
  best.match.is_verified = best.evidence >= moved;
  return best.match;
}

Match match_frames(Window& window, const SavedFrame* frames, u32 count, u64 rsp, const Destination& destination) {
  Candidate found = judge_in_place(window, frames, count, rsp, destination);
  if (found.evidence < verified && destination.resumed_site != 0)
    found = judge_as_moved(window, frames, count, rsp, destination.resumed_site);
  found.match.is_verified = found.evidence >= moved;
  return found.match;
}

Match find_context_waiting_at(Window& window, u64 sp) {
  if (process().contexts == nullptr) return {};
  for (Context* context = bucket_for(sp); context != nullptr; context = context->next_in_bucket) {
    const SavedFrame* frames = context->frames();
    // A new fiber often starts just where the outermost frame of an ended one was.
    if (frames[context->count - 1].sp == sp && frames[0].sp != sp && is_verified(window, frames, context->count, 0))
      return {context, context->count, 0, true};
  }
  return {};
}

}  // namespace tally::runtime

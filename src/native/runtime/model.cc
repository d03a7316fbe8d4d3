// The model is cachegrind's: caches with true LRU, of which the last level is asked only on a miss in the first;
// two-bit counters for conditional branches; and the last target for indirect ones. Generated code deals with the
// usual events, by the tables of abi::ModelWindow. The others come here.
#include "native/runtime/model.h"

#include "native/runtime/accounts.h"
#include "native/runtime/model_caches.h"
#include "native/runtime/modules.h"

namespace tally::runtime {

using abi::Account;
using abi::ModelEvent;

// The part of the model that is not in the window.
struct Model {
  FirstLevel fetches;
  FirstLevel data;
  LastLevel last;
  // What is waiting for an account.
  u64 first_place;
  u32 first_instruction;
  u32 first_misses;
};

namespace {

// A bit for each of Account::Model.
using Misses = u32;

abi::ModelWindow& tables_of(const Window& window) { return window.get<abi::ModelWindow>(TALLY_MODEL); }

u64 tick(abi::ModelWindow& tables) { return tables.clock += abi::ModelWindow::kTick; }

// After a miss of this kind in the first level.
[[gnu::always_inline]] inline Misses ask_last_level(const LastLevel& last, u32 kind, u64 address, u64 size) {
  return (last.misses_any(address, size, [&](u64 line) { return last.misses(line); }) ? 3U : 1U) << kind;
}

[[gnu::always_inline]] inline Misses access(const Thread& thread, u64 address, u64 size, bool is_write) {
  const Model& model = *thread.model;
  abi::ModelWindow& tables = tables_of(*thread.window);
  model.last.prefetch(address);
  const auto misses = [&](u64 line) __attribute__((always_inline)) {
    return model.data.misses(tables.data, line, -(line << model.data.line_bits), tick(tables));
  };
  if (!model.data.misses_any(address, size, misses)) return 0;
  return ask_last_level(model.last, is_write ? Account::kWriteMisses : Account::kReadMisses, address, size);
}

[[gnu::always_inline]] inline void count(Account& account, Misses misses) {
  for (; misses != 0; misses &= misses - 1) account.values[__builtin_ctz(misses)]++;
}

// `place` is the end of some code in the copy of the instruction's block.
Account* account_at(Thread& thread, u64 place, u32 instruction) {
  const u32 node = thread.header().node;
  if (Account* known = find_account(*thread.window, Account::model, node, place)) return known;
  return add_account(*thread.window,
                     {0, node, place, block_of_copy(place - 1), 0, static_cast<u8>(instruction), Account::model});
}

// Byte by byte from aligned words, which lie within one page. Memory that cannot be read is left to fault later.
u64 element_at(u64 address, u64 size) {
  u64 value = 0;
  for (u64 i = 0; i < size; i++)
    value |= (tally_peek(align_down(address + i, 8)) >> (address + i) % 8 * 8 & 0xff) << 8 * i;
  return value;
}

// One element of an instruction that touches many.
void touch(const Thread& thread, Account& account, u64 address, u64 size, bool is_write) {
  account.values[is_write ? Account::kWrites : Account::kReads]++;
  count(account, access(thread, address, size, is_write));
}

// How many more elements of a string lie wholly in the line of the one at `address`.
u64 more_in_line(const CacheShape& cache, u64 address, u32 size_bits, bool goes_down) {
  const u64 line = u64{1} << cache.line_bits;
  const u64 end = address % line + (u64{1} << size_bits);
  return end > line ? 0 : (goes_down ? address % line : line - end) >> size_bits;
}

void simulate_string(Thread& thread, const Registers& r, abi::ManyAccesses accesses, Account& account) {
  using enum abi::ManyAccesses::Kind;
  constexpr u64 kDirectionFlag = 0x400;
  // No real run is longer; a count that would run through all memory is about to fault.
  constexpr u64 kMaxRounds = u64{1} << 32;
  const u64 size = u64{1} << accesses.size_bits;
  const bool goes_down = (r.flags & kDirectionFlag) != 0;
  const u64 step = goes_down ? -size : size;
  const CacheShape& cache = thread.model->data;
  const bool has_source = accesses.kind != fill && accesses.kind != scan;
  const bool has_destination = accesses.kind != load;
  for (u64 i = 0, rounds = least(r.rcx, kMaxRounds); i < rounds; i++) {
    const u64 source = r.rsi + i * step;
    const u64 destination = r.rdi + i * step;
    if (has_source) touch(thread, account, source, size, false);
    if (has_destination) touch(thread, account, destination, size, accesses.kind <= fill);
    if (accesses.kind < compare) {
      // Further rounds in the same lines hit and change nothing, unless the two lines can evict each other.
      u64 same = cache.ways > 1 ? rounds - i - 1 : 0;
      if (has_source) same = least(same, more_in_line(cache, source, accesses.size_bits, goes_down));
      if (has_destination) same = least(same, more_in_line(cache, destination, accesses.size_bits, goes_down));
      account.values[Account::kReads] += has_source ? same : 0;
      account.values[Account::kWrites] += has_destination ? same : 0;
      i += same;
      continue;
    }
    const u64 other = accesses.kind == scan ? r.rax << (64 - 8 * size) >> (64 - 8 * size) : element_at(source, size);
    if ((other == element_at(destination, size)) != (accesses.runs_while_equal != 0)) return;
  }
}

void simulate_vector(Thread& thread, const abi::VectorOperands& operands, abi::ManyAccesses accesses,
                     Account& account) {
  const u32 size = 1U << accesses.size_bits;
  const bool is_write = accesses.kind == abi::ManyAccesses::scatter;
  for (u64 i = 0; i <= accesses.last_element; i++) {
    const u32 mask =
        accesses.has_bit_mask != 0 ? operands.mask[i / 8] >> i % 8 : operands.mask[(i + 1) * size - 1] >> 7;
    if (mask % 2 == 0) continue;
    const i64 index =
        accesses.has_wide_indexes != 0 ? at<i64>(word(operands.indexes))[i] : at<i32>(word(operands.indexes))[i];
    const u64 address = operands.base + (static_cast<u64>(index) << accesses.scale_bits);
    touch(thread, account, address, size, is_write);
  }
}

// What simulate.S passes.
struct ModelCall {
  u64 place;
  ModelEvent event;
  u64 value;
};

// Returns whether a request must make an account first.
[[gnu::always_inline]] inline bool count_call(const Thread& thread, const ModelCall& call, Misses misses) {
  if (misses == 0) return false;
  if (Account* account = find_account(*thread.window, Account::model, thread.header().node, call.place)) {
    count(*account, misses);
    return false;
  }
  // What is counted while the recording is stopped would only be subtracted again.
  if (process().file.header->switches % 2 != 0) return false;
  thread.model->first_place = call.place;
  thread.model->first_instruction = call.event.instruction;
  thread.model->first_misses = misses;
  return true;
}

Model* make_model(const abi::Settings& settings) {
  auto* model = static_cast<Model*>(allocate_private(sizeof(Model)));
  if (model == nullptr) return nullptr;
  *model = {FirstLevel(settings.fetch_cache), FirstLevel(settings.data_cache), LastLevel(settings.last_cache)};
  model->last.all_ways = static_cast<u64*>(allocate_private(model->last.size()));
  return model->last.all_ways != nullptr ? model : nullptr;
}

void empty_first_level(const Thread& thread) {
  thread.model->fetches.empty(tables_of(*thread.window).fetches);
  thread.model->data.empty(tables_of(*thread.window).data);
}

}  // namespace

// simulate.S calls the next four on the program's stack, with no request. They return what count_call() does.
extern "C" bool tally_model_data(const ModelCall& call) {
  const Thread& thread = this_thread();
  // Reads and writes come in no order that the processor could foresee, so this has no branch.
  const bool is_write = (call.event.kind == ModelEvent::write) |
                        ((call.event.kind == ModelEvent::modify) & process().settings.counts_updates_as_writes);
  return count_call(thread, call, access(thread, call.value, call.event.detail, is_write));
}

extern "C" bool tally_model_fetch(const ModelCall& call) {
  const Thread& thread = this_thread();
  const Model& model = *thread.model;
  abi::ModelWindow& tables = tables_of(*thread.window);
  const abi::Descriptor& module = own_descriptor();
  const auto tag = static_cast<u32>(call.value);
  const u64 line = tag - at<abi::ModuleState>(base_of(module) + module.runtime - TALLY_STATE_SIZE)->area;
  const u64 address = base_of(module) + (line << model.fetches.line_bits);
  model.last.prefetch(address);
  return model.fetches.misses(tables.fetches, line, tag, tick(tables)) &&
         count_call(thread, call, ask_last_level(model.last, Account::kFetchMisses, address, 1));
}

extern "C" bool tally_model_branch(const ModelCall& call) {
  const Thread& thread = this_thread();
  abi::ModelWindow& tables = tables_of(*thread.window);
  const bool is_taken = call.event.kind == ModelEvent::taken;
  u8& counter = tables.branch_counters[call.event.detail][tables.history];
  const bool expects_taken = (counter & abi::kExpectsTaken) != 0;
  counter = abi::branch_counter_after(counter, is_taken);
  tables.history = (2 * tables.history + (is_taken ? 1 : 0)) % 128;
  return expects_taken != is_taken && count_call(thread, call, 1U << Account::kConditionalMispredicts);
}

extern "C" bool tally_model_indirect_branch(const ModelCall& call) {
  const Thread& thread = this_thread();
  u64& target = tables_of(*thread.window).indirect_targets[call.event.detail];
  if (target == call.value) return false;
  target = call.value;
  return count_call(thread, call, 1U << Account::kIndirectMispredicts);
}

bool prepare_model(Thread& thread) {
  const abi::Settings& settings = process().settings;
  if (!settings.simulates()) return true;
  if (thread.model != nullptr) {
    empty_caches(thread);
    memset(&tables_of(*thread.window), 0, offsetof(abi::ModelWindow, fetches));
    return true;
  }
  thread.model = make_model(settings);
  if (thread.model != nullptr) empty_first_level(thread);
  return thread.model != nullptr;
}

void empty_caches(Thread& thread) {
  if (thread.model == nullptr) return;
  empty_first_level(thread);
  memset(thread.model->last.all_ways, 0, thread.model->last.size());
}

void carry_model(const Thread& thread, const Window& window) {
  const Model* model = thread.model;
  if (model == nullptr || thread.window == &window) return;
  const abi::ModelWindow& from = tables_of(*thread.window);
  abi::ModelWindow& to = tables_of(window);
  memcpy(&to, &from, offsetof(abi::ModelWindow, fetches));
  model->fetches.copy(from.fetches, to.fetches);
  model->data.copy(from.data, to.data);
}

void note_fs_base(Thread& thread, u64 base) {
  if (thread.model != nullptr) tables_of(*thread.window).fs_base = base;
}

void count_first_miss(Thread& thread) {
  const Model& model = *thread.model;
  if (Account* account = account_at(thread, model.first_place, model.first_instruction)) {
    count(*account, model.first_misses);
  }
}

void simulate_many(Thread& thread, const Registers& registers, abi::ManyAccesses accesses) {
  Account* account = account_at(thread, registers.resume, accesses.instruction);
  if (account == nullptr) return;
  if (accesses.kind < abi::ManyAccesses::gather) return simulate_string(thread, registers, accesses, *account);
  simulate_vector(thread, *at<abi::VectorOperands>(registers.rsp()), accesses, *account);
}

}  // namespace tally::runtime

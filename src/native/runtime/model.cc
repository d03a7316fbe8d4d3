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

struct Model {
  FirstLevelCache fetches;
  FirstLevelCache data;
  LastLevelCache last;
  // What is waiting for an account.
  u64 first_place;
  u32 first_instruction;
  u32 first_misses;
};

namespace {

// A bit for each of Account::Model.
using Misses = u32;

abi::ModelWindow& tables_of(const Window& window) { return window.get<abi::ModelWindow>(TALLY_MODEL); }

void make_recent(const FirstLevelCache& data, abi::ModelWindow& tables, u64 line) {
  tables.recent_data[((line & data.set_mask) << data.line_bits) / sizeof(u64)] = -(line << data.line_bits);
}

[[gnu::always_inline]] inline bool access_hits_by_hint(FirstLevelCache& data, abi::ModelWindow& tables, u64 address,
                                                       u64 size) {
  const u64 last = (address + size - 1) >> data.line_bits;
  for (u64 line = address >> data.line_bits; data.hits_by_hint(line); line++) {
    make_recent(data, tables, line);
    if (line == last) return true;
  }
  return false;
}

[[gnu::always_inline]] inline Misses access(Model& model, abi::ModelWindow& tables, u64 address, u64 size,
                                            bool is_write) {
  const u32 bits = model.data.line_bits;
  for (u64 line = address >> bits; line <= (address + size - 1) >> bits; line++) make_recent(model.data, tables, line);
  if (!misses_any(model.data, address, size)) return 0;
  return (misses_any(model.last, address, size) ? 3U : 1U) << (is_write ? Account::kWriteMisses : Account::kReadMisses);
}

// `tag` is the module's area plus the number of the line within the module.
Misses fetch(Model& model, abi::ModelWindow& tables, u32 set, u32 tag) {
  tables.recent_fetches[set] = tag;
  if (!model.fetches.misses(set, tag)) return 0;
  const abi::Descriptor& module = own_descriptor();
  const u64 line = tag - at<abi::ModuleState>(base_of(module) + module.runtime - TALLY_STATE_SIZE)->area;
  const u64 address = base_of(module) + (line << model.fetches.line_bits);
  return (misses_any(model.last, address, 1) ? 3U : 1U) << Account::kFetchMisses;
}

// This only looks, so that an event can still be passed on if its account is missing.
[[gnu::always_inline]] inline Misses mispredicts(const abi::ModelWindow& tables, ModelEvent event, u64 target) {
  if (event.kind == ModelEvent::indirect) {
    return tables.indirect_targets[event.detail] != target ? 1U << Account::kIndirectMispredicts : 0;
  }
  const bool expects_taken = (tables.branch_counters[event.detail][tables.history] & abi::kExpectsTaken) != 0;
  return expects_taken != (event.kind == ModelEvent::taken) ? 1U << Account::kConditionalMispredicts : 0;
}

[[gnu::always_inline]] inline void train_predictor(abi::ModelWindow& tables, ModelEvent event, u64 target) {
  if (event.kind == ModelEvent::indirect) {
    tables.indirect_targets[event.detail] = target;
    return;
  }
  const bool is_taken = event.kind == ModelEvent::taken;
  u8& counter = tables.branch_counters[event.detail][tables.history];
  counter = abi::branch_counter_after(counter, is_taken);
  tables.history = (2 * tables.history + (is_taken ? 1 : 0)) % 128;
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
[[gnu::always_inline]] inline void touch(Thread& thread, Account& account, u64 address, u64 size, bool is_write) {
  abi::ModelWindow& tables = tables_of(*thread.window);
  account.values[is_write ? Account::kWrites : Account::kReads]++;
  if (access_hits_by_hint(thread.model->data, tables, address, size)) return;
  count(account, access(*thread.model, tables, address, size, is_write));
}

void simulate_string(Thread& thread, const Registers& r, abi::ManyAccesses accesses, Account& account) {
  using enum abi::ManyAccesses::Kind;
  constexpr u64 kDirectionFlag = 0x400;
  // No real run is longer; a count that would run through all memory is about to fault.
  constexpr u64 kMaxRounds = u64{1} << 32;
  const u64 size = u64{1} << accesses.size_bits;
  const u64 step = (r.flags & kDirectionFlag) != 0 ? -size : size;
  for (u64 i = 0, rounds = least(r.rcx, kMaxRounds); i < rounds; i++) {
    const u64 source = r.rsi + i * step;
    const u64 destination = r.rdi + i * step;
    if (accesses.kind != fill && accesses.kind != scan) touch(thread, account, source, size, false);
    if (accesses.kind != load) touch(thread, account, destination, size, accesses.kind <= fill);
    if (accesses.kind < compare) continue;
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

}  // namespace

// simulate.S calls the next four on the program's stack, with no request. The first three deal with the usual cases,
// in few enough registers to save them themselves, and return false if they cannot.
struct ModelCall {
  u64 place;
  ModelEvent event;
  u64 value;
};

extern "C" [[gnu::no_caller_saved_registers]] bool tally_model_data_hit(const ModelCall& call) {
  const Thread& thread = this_thread();
  return access_hits_by_hint(thread.model->data, tables_of(*thread.window), call.value, call.event.detail);
}

extern "C" [[gnu::no_caller_saved_registers]] bool tally_model_fetch_hit(const ModelCall& call) {
  const Thread& thread = this_thread();
  const auto tag = static_cast<u32>(call.value);
  tables_of(*thread.window).recent_fetches[call.event.detail] = tag;
  return thread.model->fetches.hits_by_hint(tag);
}

extern "C" [[gnu::no_caller_saved_registers]] bool tally_model_branch(const ModelCall& call) {
  const Thread& thread = this_thread();
  abi::ModelWindow& tables = tables_of(*thread.window);
  if (const Misses misses = mispredicts(tables, call.event, call.value)) {
    Account* account = find_account(*thread.window, Account::model, thread.header().node, call.place);
    if (account == nullptr) return false;
    account->values[__builtin_ctz(misses)]++;
  }
  train_predictor(tables, call.event, call.value);
  return true;
}

// Returns whether a request must make an account.
extern "C" bool tally_model_event(const ModelCall& call) {
  const auto [place, event, value] = call;
  const Thread& thread = this_thread();
  Model& model = *thread.model;
  abi::ModelWindow& tables = tables_of(*thread.window);
  Misses misses = 0;
  if (event.kind <= ModelEvent::modify) {
    const bool is_write = event.kind == ModelEvent::write ||
                          (event.kind == ModelEvent::modify && process().settings.counts_updates_as_writes);
    misses = access(model, tables, value, event.detail, is_write);
  } else if (event.kind == ModelEvent::fetch) {
    misses = fetch(model, tables, event.detail, static_cast<u32>(value));
  } else {
    misses = mispredicts(tables, event, value);
    train_predictor(tables, event, value);
  }
  if (misses == 0) return false;
  if (Account* account = find_account(*thread.window, Account::model, thread.header().node, place)) {
    count(*account, misses);
    return false;
  }
  // What is counted while the recording is stopped would only be subtracted again.
  if (process().file.header->switches % 2 != 0) return false;
  model.first_place = place;
  model.first_instruction = event.instruction;
  model.first_misses = misses;
  return true;
}

bool prepare_model(Thread& thread) {
  const abi::Settings& settings = process().settings;
  if (!settings.simulates()) return true;
  if (thread.model != nullptr) {
    empty_caches(thread);
    memset(&tables_of(*thread.window), 0, offsetof(abi::ModelWindow, recent_fetches));
    return true;
  }
  auto* model = static_cast<Model*>(allocate_private(sizeof(Model)));
  const bool has_memory = model != nullptr && model->fetches.allocate(settings.fetch_cache) &&
                          model->data.allocate(settings.data_cache) && model->last.allocate(settings.last_cache);
  if (has_memory) thread.model = model;
  return has_memory;
}

void empty_caches(Thread& thread) {
  Model* model = thread.model;
  if (model == nullptr) return;
  model->fetches.empty();
  model->data.empty();
  model->last.empty();
  memset(tables_of(*thread.window).recent_fetches, 0, (model->fetches.set_mask + 1) * sizeof(u32));
  memset(tables_of(*thread.window).recent_data, 0, model->data.way_size());
}

void carry_model(const Thread& thread, const Window& window) {
  const Model* model = thread.model;
  if (model == nullptr) return;
  const abi::ModelWindow& from = tables_of(*thread.window);
  memcpy(&tables_of(window), &from,
         offsetof(abi::ModelWindow, recent_fetches) + (model->fetches.set_mask + 1) * sizeof(u32));
  memcpy(tables_of(window).recent_data, from.recent_data, model->data.way_size());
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

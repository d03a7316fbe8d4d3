// The model is cachegrind's: caches with true LRU, of which the last level is asked only on a miss in the first;
// two-bit counters for conditional branches; and the last target for indirect ones. Generated code deals with the
// events that change nothing, by the tables of abi::ModelWindow. The others come here.
#include "native/runtime/model.h"

#include "native/runtime/accounts.h"
#include "native/runtime/modules.h"

namespace tally::runtime {

using abi::Account;
using abi::ModelEvent;

struct Cache {
  u64* lines;  // for each set, its lines from the most recently used on
  u32 set_mask;
  u32 ways;
  u32 line_bits;

  u64 size() const { return (u64{set_mask} + 1) * ways * sizeof(u64); }

  // Makes the line the set's most recently used, and returns whether it was missing.
  bool misses(u64 set, u64 line) const {
    u64* way = lines + (set & set_mask) * ways;
    u64 displaced = line;
    for (const u64* end = way + ways; way != end; way++) {
      const u64 found = *way;
      *way = displaced;
      if (found == line) return false;
      displaced = found;
    }
    return true;
  }

  // One access that touches several lines is at most one miss.
  bool misses_any(u64 address, u64 size) const {
    bool has_missed = false;
    for (u64 line = address >> line_bits, count = (address % (u64{1} << line_bits) + size - 1) >> line_bits;; line++) {
      has_missed |= misses(line, line);
      if (count-- == 0) return has_missed;
    }
  }
};

struct Model {
  Cache fetches;
  Cache data;
  Cache last;
  // What is waiting for an account.
  u64 first_place;
  u32 first_instruction;
  u32 first_misses;
};

namespace {

// A bit for each of Account::Model.
using Misses = u32;

abi::ModelWindow& tables_of(const Window& window) { return window.get<abi::ModelWindow>(TALLY_MODEL); }

u64 way_size(const Cache& cache) { return (u64{cache.set_mask} + 1) << cache.line_bits; }

bool make_cache(Cache& cache, const abi::CacheGeometry& geometry) {
  cache = {nullptr, geometry.sets - 1, geometry.ways, static_cast<u32>(__builtin_ctz(geometry.line))};
  cache.lines = static_cast<u64*>(allocate_private(cache.size()));
  return cache.lines != nullptr;
}

[[gnu::always_inline]] inline Misses access(const Model& model, abi::ModelWindow& tables, u64 address, u64 size,
                                            bool is_write) {
  const Cache& data = model.data;
  const u64 line_mask = (u64{1} << data.line_bits) - 1;
  const u64 first = address & ~line_mask;
  const u64 last = (address + size - 1) & ~line_mask;
  const auto recent = [&](u64 line) -> u64& { return tables.recent_data[(line & (way_size(data) - 1)) / sizeof(u64)]; };
  if (first == last && recent(first) == -first) return 0;
  for (u64 line = first; line != last + line_mask + 1; line += line_mask + 1) recent(line) = -line;
  if (!data.misses_any(address, size)) return 0;
  return (model.last.misses_any(address, size) ? 3U : 1U) << (is_write ? Account::kWriteMisses : Account::kReadMisses);
}

// `tag` is the module's area plus the number of the line within the module.
Misses fetch(const Model& model, abi::ModelWindow& tables, u32 tag) {
  const abi::Descriptor& module = own_descriptor();
  const u64 line = tag - at<abi::ModuleState>(base_of(module) + module.runtime - TALLY_STATE_SIZE)->area;
  tables.recent_fetches[line & model.fetches.set_mask] = tag;
  if (!model.fetches.misses(line, tag)) return 0;
  const u64 address = base_of(module) + (line << model.fetches.line_bits);
  return (model.last.misses_any(address, 1) ? 3U : 1U) << Account::kFetchMisses;
}

Misses branch(abi::ModelWindow& tables, u32 address, bool is_taken) {
  u8& counter = tables.branch_counters[address % 128][tables.history];
  const bool is_mispredicted = (counter >= 2) != is_taken;
  if (is_taken ? counter < 3 : counter > 0) counter += is_taken ? 1 : -1;
  tables.history = (2 * tables.history + (is_taken ? 1 : 0)) % 128;
  return is_mispredicted ? 1U << Account::kConditionalMispredicts : 0;
}

Misses indirect_branch(abi::ModelWindow& tables, u32 address, u64 target) {
  u64& last = tables.indirect_targets[address % 512];
  const bool is_mispredicted = last != target;
  last = target;
  return is_mispredicted ? 1U << Account::kIndirectMispredicts : 0;
}

void count(Account& account, Misses misses) {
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

void simulate_string(Thread& thread, const Registers& r, abi::ManyAccesses accesses, Account& account) {
  using enum abi::ManyAccesses::Kind;
  constexpr u64 kDirectionFlag = 0x400;
  // No real run is longer; a count that would run through all memory is about to fault.
  constexpr u64 kMaxRounds = u64{1} << 32;
  const u64 size = u64{1} << accesses.size_bits;
  const u64 step = (r.flags & kDirectionFlag) != 0 ? -size : size;
  const auto touch = [&](u64 address, bool is_write) {
    count(account, access(*thread.model, tables_of(*thread.window), address, size, is_write));
    account.values[is_write ? Account::kWrites : Account::kReads]++;
  };
  for (u64 i = 0, rounds = least(r.rcx, kMaxRounds); i < rounds; i++) {
    const u64 source = r.rsi + i * step;
    const u64 destination = r.rdi + i * step;
    if (accesses.kind != fill && accesses.kind != scan) touch(source, false);
    if (accesses.kind != load) touch(destination, accesses.kind <= fill);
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
    count(account, access(*thread.model, tables_of(*thread.window), address, size, is_write));
    account.values[is_write ? Account::kWrites : Account::kReads]++;
  }
}

}  // namespace

// simulate.S calls this on the program's stack, with no request. Returns whether a request must make an account.
extern "C" bool tally_simulate_event(u64 value, ModelEvent event, u64 place) {
  const Thread& thread = this_thread();
  Model& model = *thread.model;
  abi::ModelWindow& tables = tables_of(*thread.window);
  const bool is_write = event.kind == ModelEvent::write ||
                        (event.kind == ModelEvent::modify && process().settings.counts_updates_as_writes);
  const Misses misses = event.kind <= ModelEvent::modify  ? access(model, tables, value, event.detail, is_write)
                        : event.kind == ModelEvent::fetch ? fetch(model, tables, static_cast<u32>(value))
                        : event.kind == ModelEvent::indirect
                            ? indirect_branch(tables, event.detail, value)
                            : branch(tables, event.detail, event.kind == ModelEvent::taken);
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
  const bool has_memory = model != nullptr && make_cache(model->fetches, settings.fetch_cache) &&
                          make_cache(model->data, settings.data_cache) && make_cache(model->last, settings.last_cache);
  if (has_memory) thread.model = model;
  return has_memory;
}

void empty_caches(Thread& thread) {
  const Model* model = thread.model;
  if (model == nullptr) return;
  const Cache caches[] = {model->fetches, model->data, model->last};
  for (const Cache& cache : caches) memset(cache.lines, 0, cache.size());
  memset(tables_of(*thread.window).recent_fetches, 0, (model->fetches.set_mask + 1) * sizeof(u32));
  memset(tables_of(*thread.window).recent_data, 0, way_size(model->data));
}

void carry_model(const Thread& thread, const Window& window) {
  const Model* model = thread.model;
  if (model == nullptr) return;
  const abi::ModelWindow& from = tables_of(*thread.window);
  memcpy(&tables_of(window), &from,
         offsetof(abi::ModelWindow, recent_fetches) + (model->fetches.set_mask + 1) * sizeof(u32));
  memcpy(tables_of(window).recent_data, from.recent_data, way_size(model->data));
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

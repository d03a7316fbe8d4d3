// Threads may be anywhere in a retired copy, and stacks hold return addresses into it. So a jump is written over each
// of its instructions that is long enough to hold one, which is safe wherever a thread stands. Every counter is such an
// instruction, and so is every call, so a thread gets out within a few steps. Direct calls are turned away at the
// caller. The jump leads to a stub that logs the place as one where flow ends, which keeps all other counts exact:
//
//     copy:  add gs:[counter], 1    ->   jmp stub          stub:  lea rsp, [rsp - 128]
//                                                                 push DEPART
//                                                                 call request
//                                                                 .long the place in the copy
#include "native/runtime/retire.h"

#include "native/abi/position.h"
#include "native/runtime/actions.h"
#include "native/runtime/code_editor.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"
#include "native/runtime/modules.h"
#include "native/runtime/sites.h"
#include "native/runtime/trampolines.h"

namespace tally::runtime {
namespace {

constexpr u32 kJumpSize = 5;
// A hook overwrites about this much of a function. Whoever saved a trampoline from there comes back through the copy,
// and must not be sent into the hook again.
constexpr u32 kHookSize = 16;

enum UnitState : u8 { counted, retired, retiring };

struct Stub {
  u8 code[8] = {0x48, 0x8d, 0x64, 0x24, 0x80, 0x6a, TALLY_REQUEST_DEPART, 0xe8};
  i32 to_request = 0;
  u32 place = 0;
};

// The rewriter starts each of its own sequences with a long instruction; only a jump to a near label can be short.
bool starts_long_instruction(u64 address) { return *at<u8>(address) != 0xeb && (*at<u8>(address) & 0xf0) != 0x70; }

// Calls `visit(place, original)` for each place in a chosen block's copy where a jump fits and the registers are the
// program's.
template <typename IsChosen, typename Visit>
void for_each_way_out(const Module& module, const IsChosen& is_chosen, const Visit& visit) {
  const abi::Graph& graph = module.graph();
  for (u32 i = 0; i < graph.spans.size; i++) {
    const abi::Span& span = graph.spans[i];
    if (!is_chosen(span)) continue;
    const u32 end = i + 1 < graph.spans.size ? graph.spans[i + 1].copy : module.descriptor->copy.end;
    const auto try_place = [&](u32 place, u32 original) {
      if (end - place >= kJumpSize && starts_long_instruction(module.begin + place) &&
          *at<u8>(module.begin + place) != 0xcc) {
        visit(place, original);
      }
    };
    if (span.state != abi::Span::body) {
      const abi::Position position = abi::find_copy(graph, span.copy);
      if (position.is_clean && position.state == span.state) try_place(span.copy, position.original);
      continue;
    }
    const bool is_table = graph.blocks[span.block].exit == abi::Exit::table;
    for (abi::Cursor cursor(graph, span.block); !cursor.at_end() && !(is_table && cursor.is_counted);
         cursor.advance()) {
      if (cursor.copy_length() >= kJumpSize) try_place(cursor.copy, cursor.original);
    }
  }
}

// Within reach of a 32-bit jump; 0 if there is no such room.
u64 map_near(const Module& module, u64 size) {
  constexpr u64 kReach = u64{1} << 30;
  const u64 copy = module.begin + module.descriptor->copy.begin;
  size = align_up(size, kPage);
  for (u64 distance = size; distance < kReach; distance += greatest(distance / 8, size)) {
    const u64 places[] = {align_down(copy - distance, kPage), align_down(copy + distance, kPage)};
    for (const u64 place : places) {
      // Above a program lies its heap, and in a gap of it may come a library.
      if (place > copy && (module.rewritten == process().program || place < module.end)) continue;
      if (place < copy && (place + size > module.begin || place < 16 * kPage)) continue;
      if (sys(__NR_mmap, place, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
              0) >= 0)
        return place;
    }
  }
  return 0;
}

class Retirement {
 public:
  explicit Retirement(Module& module) : module_(module), graph_(module.graph()) {}

  // Returns false if the code could not be changed.
  bool run() {
    u64 stubs = 0;
    for_each_place([&](u32, u32) { stubs++; });
    for_each_call([&](u32, u32) { stubs++; });
    const u64 size = (stubs + 1) * sizeof(Stub);
    next_stub_ = at<Stub>(map_near(module_, size));
    if (next_stub_ == nullptr) return false;
    const CodeEditor stub_editor(word(next_stub_), word(next_stub_) + size);
    const CodeEditor editor(module_.begin + module_.descriptor->copy.begin,
                            module_.begin + module_.descriptor->copy.end);
    if (!editor || !stub_editor) return false;
    // A call that is itself retired is overwritten afterwards.
    for_each_call([&](u32 field, u32 entry) {
      const auto distance = static_cast<u32>(add_stub(entry) - (module_.begin + field + sizeof(u32)));
      editor.write(module_.begin + field, &distance, sizeof distance);
    });
    for_each_place([&](u32 place, u32) { editor.write_jump(module_.begin + place, add_stub(place)); });
    return true;
  }

 private:
  UnitState state_of(u32 block) const {
    return static_cast<UnitState>(module_.retired_units[graph_.functions[graph_.function_of(block)].unit]);
  }

  template <typename Visit>
  void for_each_place(const Visit& visit) const {
    const auto is_chosen = [&](const abi::Span& span) {
      return span.state != abi::Span::outside && span.state != abi::Span::calling && state_of(span.block) == retiring;
    };
    for_each_way_out(module_, is_chosen, [&](u32 place, u32 original) {
      const abi::Function& function =
          graph_.functions[graph_.functions.count_up_to(&abi::Function::address, original) - 1];
      const abi::Position position = abi::find_copy(graph_, place);
      const bool is_hooked_part = original - function.address < kHookSize && position.state != abi::Span::returned;
      if (!is_hooked_part || !module_.has_trampolines) visit(place, original);
    });
  }

  template <typename Visit>
  void for_each_call(const Visit& visit) const {
    for (const u32 field : module_.descriptor->call_fields) {
      u32 distance = 0;
      __builtin_memcpy(&distance, at<void>(module_.begin + field), sizeof distance);
      const u32 target = field + sizeof distance + distance;
      if (!module_.is_in_copy(module_.begin + target)) continue;
      const abi::Position position = abi::find_copy(graph_, target);
      const u32 caller = abi::find_copy(graph_, field).block;
      if (position.done == 0 && state_of(position.block) == retiring && state_of(caller) != retired)
        visit(field, target);
    }
  }

  u64 add_stub(u32 place) {
    const u64 request = module_.begin + module_.descriptor->runtime + (word(tally_request) - word(&tally_header));
    *next_stub_ = {.to_request = static_cast<i32>(request - word(&next_stub_->place)), .place = place};
    return word(next_stub_++);
  }

  Module& module_;
  const abi::Graph& graph_;
  Stub* next_stub_ = nullptr;
};

// Makes a jump through a table look its target up from now on, by setting the bound of its check to zero.
bool distrust_table(const Module& module, u32 block) {
  constexpr u32 kBoundOffset = 3;
  abi::Cursor check(module.graph(), block);
  for (abi::Cursor next = check; !next.is_counted; next.advance()) check = next;
  const u64 address = module.begin + check.copy;
  if (*at<u8>(address) == 0xe9) return true;
  const CodeEditor editor(address, address + kBoundOffset + sizeof(u64));
  const u32 zero = 0;
  if (editor) editor.write(address + kBoundOffset, &zero, sizeof zero);
  return static_cast<bool>(editor);
}

// For the tables that lie in the range, or that lead into retired code from elsewhere.
bool distrust_tables(const Module& module, u32 begin, u32 end) {
  const abi::Graph& graph = module.graph();
  bool is_done = true;
  for (u32 block = 0; block < graph.blocks.size; block++) {
    if (graph.blocks[block].exit != abi::Exit::table) continue;
    const abi::Range& range = module.descriptor->jump_tables[graph.blocks[block].taken];
    const abi::Table& table = graph.tables[graph.blocks[block].taken];
    bool is_affected = range.begin < end && range.end > begin;
    for (u32 i = 0; i < table.size && module.retired_units != nullptr && !is_affected; i++) {
      is_affected = module.is_retired(graph.function_of(graph.table_targets[table.first_target + i]));
    }
    if (is_affected) is_done &= distrust_table(module, block);
  }
  return is_done;
}

bool holds_table(const Module& module, u32 begin, u32 end) {
  for (const abi::Range& range : module.descriptor->jump_tables) {
    if (range.begin < end && range.end > begin) return true;
  }
  return false;
}

// The functions that have bytes in the range, or a part of their trampoline.
abi::Range functions_in(const Module& module, u32 begin, u32 end) {
  const u32 reach = module.has_trampolines ? 128 : 0;
  const abi::Array<abi::Function>& functions = module.graph().functions;
  const abi::Function& last = functions.end()[-1];
  if (end <= functions[0].address || begin >= last.address + last.size) return {};
  u32 first = functions.count_up_to(&abi::Function::address, begin - least(begin, reach));
  if (first > 0 && functions[first - 1].address + functions[first - 1].size + reach > begin) first--;
  return {first, functions.count_up_to(&abi::Function::address, end + reach - 1)};
}

void retire(Module& module, u32 begin, u32 end, abi::Note::Cause cause) {
  const abi::Graph& graph = module.graph();
  const abi::Range range = functions_in(module, begin, end);
  if (module.retired_units == nullptr && range.begin < range.end)
    module.retired_units = static_cast<u8*>(allocate_private(graph.units.size));
  bool has_retired = false;
  bool is_done = module.retired_units != nullptr || range.begin >= range.end;
  for (u32 function = range.begin; function < range.end && is_done; function++) {
    if (module.is_retired(function)) continue;
    const abi::Unit& unit = graph.units[graph.functions[function].unit];
    for (u32 member = unit.first_member; member < unit.first_member + unit.members; member++) {
      is_done &= remove_trampolines(module, graph.members[member], graph.members[member] + 1);
    }
    module.retired_units[graph.functions[function].unit] = retiring;
    has_retired = true;
  }
  if (has_retired) {
    is_done &= Retirement(module).run();
    for (u32 unit = 0; unit < graph.units.size; unit++)
      module.retired_units[unit] = module.retired_units[unit] != counted ? retired : counted;
    forget_targets(module.begin, module.begin + graph.blocks.end()[-1].address + kPage);
    want_trampolines();
    add_note({abi::Note::retired, cause, module.code, graph.link_base + graph.functions[range.begin].address});
  }
  if (has_retired || holds_table(module, begin, end)) is_done &= distrust_tables(module, begin, end);
  if (is_done) return;
  add_note({abi::Note::stale_code, cause, module.code, graph.link_base + begin});
  tell_user(
      "the program changes its own code, and this system does not let tally follow; leave that module out with "
      "--exclude");
}

// Calls `visit(module, begin, end)` with the part of each counted module's original that lies in the range.
template <typename Visit>
void for_each_module_in(u64 begin, u64 end, const Visit& visit) {
  for (Module& module : process().modules.rows()) {
    if (begin >= acquire(module.end) || end <= module.begin || module.descriptor == nullptr) continue;
    if (known_module_at(greatest(begin, module.begin)) == nullptr) continue;
    visit(module, static_cast<u32>(least<u64>(greatest(begin, module.begin) - module.begin, 1U << 31)),
          static_cast<u32>(least<u64>(end - module.begin, 1U << 31)));
  }
}

}  // namespace

void before_changing(u64 begin, u64 end, abi::Note::Cause cause) {
  for_each_module_in(begin, end, [&](Module& module, u32 first, u32 after) {
    const abi::Range functions = functions_in(module, first, after);
    if (functions.begin >= functions.end && !holds_table(module, first, after)) return;
    const Lock lock;
    retire(module, first, after, cause);
  });
}

void depart(Thread& thread, Registers& registers) {
  const Lock lock;
  const Module& module = *known_module_at(word(&tally_header));
  const abi::Graph& graph = module.graph();
  const u32 place = *at<u32>(registers.resume);
  const abi::Position position = abi::find_copy(graph, place);
  const u32 function = graph.function_of(position.block);
  note_interruption(thread, module.begin + place, 1);
  if (graph.potentials.size != 0) charge(thread, abi::uncharged_at(graph, position));
  const bool is_at_entry =
      position.original == graph.functions[function].address && graph.blocks[position.block].has(abi::kIsEntry);
  abandon_frame(thread, registers.rsp(), module.area + function, is_at_entry);
  thread.header().syscall = 0;
  registers.resume = module.begin + position.original;
}

bool retire_for_generated_syscall(const Thread& thread, u64 target) {
  constexpr u64 kStubSize = 48;
  const Module* module = module_at(target);
  if (module == nullptr || code_record(module->code).kind != abi::CodeRecord::generated) return false;
  const u8* code = at<u8>(target);
  bool has_syscall = false;
  for (u64 i = 0; i + 1 < least(kStubSize, module->end - target) && code[i] != 0xc3; i++) {
    has_syscall |= code[i] == 0x0f && code[i + 1] == 0x05;
  }
  const Registers& registers = *at<Registers>(thread.header().request);
  // With the number of the call as its first argument, a stub has the others one place further on.
  const bool is_shifted = registers.rdi < kPage;
  const u64 begin = is_shifted ? registers.rsi : registers.rdi;
  const u64 size = is_shifted ? at<u64>(registers.rsp())[-6] : registers.rsi;
  if (!has_syscall || begin % kPage != 0) return has_syscall;
  const u64 end = begin + align_up(size, kPage);
  for_each_module_in(begin, end, [&](Module& changed, u32 first, u32 after) {
    // A compiler's output can hold those two bytes by chance, and then the registers are no range of one module.
    if (begin >= changed.begin && end <= changed.end) retire(changed, first, after, abi::Note::made_writable);
  });
  return true;
}

bool detach(abi::Note::Cause cause) {
  Process& self = process();
  for (Module& module : self.modules) {
    if (self.is_detached || module.end == 0 || module.descriptor == nullptr || known_module_at(module.begin) == nullptr)
      continue;
    const CodeEditor editor(module.begin + module.descriptor->copy.begin, module.begin + module.descriptor->copy.end);
    if (!editor || !remove_trampolines(module, 0, abi::kNone)) return false;
    module.state().can_check_quickly = 0;
    for_each_way_out(
        module, [](const abi::Span&) { return true; },
        [&](u32 place, u32 original) { editor.write_jump(module.begin + place, module.begin + original); });
  }
  if (self.is_detached) return true;
  publish(self.is_detached, true);
  stop_wrapping_signals();
  add_note({abi::Note::detached, cause});
  return true;
}

}  // namespace tally::runtime

// The first thing that happens in a process, in a thread and in a module: tally_attach().
#include <linux/auxvec.h>
#include <linux/mman.h>
#include <linux/prctl.h>

#include "native/runtime/modules.h"
#include "native/runtime/recorder.h"
#include "native/runtime/region.h"
#include "native/runtime/signals.h"
#include "native/runtime/stacks.h"
#include "native/runtime/threads.h"

namespace tally::runtime {
namespace {

// What the kernel put on the first stack.
class InitialStack {
 public:
  // Code that is entered before the entry point does not know where that stack is, but the kernel does.
  explicit InitialStack(u64 address) : words_(at<u64>(address != 0 ? address : ask_kernel())) {}

  char** arguments() const { return words_ != nullptr ? at<char*>(word(words_ + 1)) : nullptr; }
  u64 argument_count() const { return words_ != nullptr ? words_[0] : 0; }

  const char* variable(const char* name_and_equals) const {
    for (char** entry = environment(); entry != nullptr && *entry != nullptr; entry++) {
      if (const char* value = after_prefix(*entry, name_and_equals)) return value;
    }
    return nullptr;
  }

  u64 auxiliary(u64 type) const {
    const u64* entry = at<u64>(word(environment()));
    if (entry == nullptr) return 0;
    while (*entry != 0) entry++;
    // unsetenv() leaves more than one null.
    while (*entry == 0) entry++;
    for (; entry[0] != AT_NULL; entry += 2) {
      if (entry[0] == type) return entry[1];
    }
    return 0;
  }

 private:
  char** environment() const { return words_ != nullptr ? arguments() + argument_count() + 1 : nullptr; }

  static u64 ask_kernel() {
    constexpr int kFieldsAfterName = 26;
    char status[1024];
    read_text("/proc/self/stat", status, sizeof status);
    const char* next = status + length_of(status);
    while (next > status && *next != ')') next--;
    for (int spaces = 0; *next != '\0' && spaces < kFieldsAfterName; next++) spaces += *next == ' ' ? 1 : 0;
    const u64 address = parse_number(next, 10);
    return is_readable(address, sizeof(u64)) ? address : 0;
  }

  u64* words_;
};

void start_recorded(const InitialStack& stack, int connection, Registers& registers) {
  Process& self = process();
  abi::Answer answer;
  const i64 region = report_start(connection, answer);
  if (region < 0) die("the recorder ended while this program was starting");
  self.is_recorded = true;
  self.recorder = answer.recorder;
  open_recorders_region(region, answer.outer_pid);
  sys(__NR_close, region);

  // The path that the kernel saw was made long enough for the real one.
  memcpy(at<char>(stack.auxiliary(AT_EXECFN)), answer.launch.name, length_of(answer.launch.name) + 1);
  sys(__NR_prctl, PR_SET_NAME, last_component(answer.launch.name));
  registers.signal_mask = answer.launch.signal_mask;
  TextBuilder(self.program).add(answer.path);

  const abi::Descriptor* program = descriptor_at(align_down(stack.auxiliary(AT_PHDR), kPage));
  if (program != nullptr) register_module(*program, answer.path);
  if (program != &own_descriptor()) register_module(own_descriptor(), answer.interpreter);
}

void choose_output_pattern(const InitialStack& stack) {
  Process& self = process();
  const char* setting = stack.variable("TALLY_OUTPUT=");
  const char* name = at<char>(stack.auxiliary(AT_EXECFN));
  if (setting != nullptr && *setting == '\0') setting = nullptr;
  // Absolute, since the program may change its folder before it forks.
  const bool has_folder =
      (setting == nullptr || *setting != '/') && sys(__NR_getcwd, self.output, sizeof self.output) > 0;
  TextBuilder pattern(self.output_pattern);
  if (has_folder) pattern.add(self.output).add("/");
  if (setting != nullptr) {
    pattern.add(setting);
  } else {
    pattern.add(name != nullptr ? last_component(name) : "program").add(".%p.tally");
  }
}

void start_alone(const InitialStack& stack) {
  constexpr u32 kMaxCommandSize = 32'000;
  choose_output_pattern(stack);
  open_raw_profile(nullptr);
  abi::Ledger& ledger = *process().ledger;
  ledger.command = ledger.text_size;
  for (u64 i = 0; i < stack.argument_count() && stack.arguments()[i] != nullptr; i++) {
    const u64 length = length_of(stack.arguments()[i]);
    if (ledger.text_size + length > kMaxCommandSize) break;
    add_text(stack.arguments()[i], length);
  }
  ledger.command_size = ledger.text_size - ledger.command;
}

void start_process(u64 first_stack, Registers& registers) {
  constexpr u64 kCanReadBases = 1 << 1;  // HWCAP2_FSGSBASE
  Process& self = process();
  const InitialStack stack(first_stack);
  sys(__NR_madvise, &self, kPage, MADV_WIPEONFORK);
  self.magic = abi::kDescriptorMagic;
  self.is_same_process = 1;
  self.pid = static_cast<u32>(sys(__NR_getpid));
  self.next_window = TALLY_PROCESS;
  self.can_read_bases = (stack.auxiliary(AT_HWCAP2) & kCanReadBases) != 0;
  self.entry = stack.auxiliary(AT_ENTRY);
  self.vdso = stack.auxiliary(AT_SYSINFO_EHDR);
  if (own_descriptor().has(abi::kStandsAlone)) return start_alone(stack);

  const char* path = at<char>(stack.auxiliary(AT_EXECFN));
  const int connection = first_stack != 0 && path != nullptr ? abi::spelled_descriptor(path) : -1;
  if (connection < 0) die("this file from tally's cache runs only under `tally record`");
  start_recorded(stack, connection, registers);
}

}  // namespace

extern "C" void tally_attach(Registers& registers) {
  const abi::Descriptor& descriptor = own_descriptor();
  const abi::ModuleState& state =
      *at<abi::ModuleState>(word(&descriptor) - descriptor.address + descriptor.runtime - TALLY_STATE_SIZE);
  if (state.is_registered == 0) map_private(sizeof(Process), TALLY_PROCESS, MAP_FIXED_NOREPLACE);
  Process& self = process();
  if (!is_readable(TALLY_PROCESS, sizeof(u64)) || (self.magic != 0 && self.magic != abi::kDescriptorMagic)) {
    die("the program has modules from different versions of tally, or no address space for its counters");
  }

  const Lock lock;
  const bool is_first = self.magic == 0;
  if (is_first) start_process(registers.request != 0 ? registers.rsp() : 0, registers);
  if (self.is_same_process == 0) become_child();
  if (state.is_registered == 0) register_module(descriptor, "");
  // Threads that were counted before the first module with stacks came get theirs now.
  if (descriptor.has(abi::kHasStacks) && !self.has_stacks) {
    self.has_stacks = true;
    for (Thread* known = self.threads; known != nullptr; known = known->next) begin_thread_stacks(*known);
  }
  Thread& thread = attach_thread();
  if (is_first) thread.is_loading = descriptor.has(abi::kLoaderIsLibc);
  if (self.signal_wrapper == 0 && descriptor.has(abi::kIsProgram | abi::kIsLoader)) begin_wrapping_signals(thread);
  if (thread.is_ending) note_going_on();
  if (thread.unwrapped_signal != 0) wrap_again(thread);
}

}  // namespace tally::runtime

#include "native/runtime/trampolines.h"

#include "native/abi/position.h"
#include "native/runtime/code_editor.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/modules.h"

namespace tally::runtime {
namespace {

// Writes one of each chosen trampoline's two forms. Only their own pages are touched, since the program may have given
// others rights of its own.
template <typename IsChosen>
bool write_all(const Module& module, const u8 (abi::Trampoline::*form)[5], const IsChosen& is_chosen) {
  const abi::Array<abi::Trampoline>& all = module.descriptor->trampolines;
  for (const abi::Trampoline* first = all.begin(); first != all.end();) {
    if (!is_chosen(*first)) {
      first++;
      continue;
    }
    const abi::Trampoline* last = first;
    while (last + 1 != all.end() && is_chosen(last[1]) && last[1].address / kPage <= last->address / kPage + 1) last++;
    const CodeEditor editor(module.begin + first->address, module.begin + last->address + last->size);
    if (!editor) return false;
    for (; first <= last; first++) editor.write(module.begin + first->address, first->*form, first->size);
  }
  return true;
}

bool holds_word(const char* text, const char* word) {
  while (*text != '\0' && after_prefix(text, word) == nullptr) text++;
  return *text != '\0';
}

}  // namespace

void install_trampolines(Module& module) {
  if (module.descriptor == nullptr || module.has_trampolines) return;
  module.has_trampolines = true;
  if (!write_all(module, &abi::Trampoline::jump,
                 [&](const abi::Trampoline& one) { return !module.is_retired(one.function); })) {
    add_note({abi::Note::no_trampolines, abi::Note::none, module.code});
  }
}

void want_trampolines() {
  Process& self = process();
  if (self.wants_trampolines || self.is_detached) return;
  self.wants_trampolines = true;
  notice_unseen_forks();
  for (Module& module : self.modules) {
    if (module.end != 0) install_trampolines(module);
  }
}

bool remove_trampolines(const Module& module, u32 first, u32 end) {
  const auto is_in_place = [&](const abi::Trampoline& one) {
    if (one.function < first || one.function >= end || module.is_retired(one.function)) return false;
    const u8* code = at<u8>(module.begin + one.address);
    return code[0] == one.jump[0] && code[1] == one.jump[1];
  };
  return !module.has_trampolines || write_all(module, &abi::Trampoline::original, is_in_place);
}

void notice_stack_made_by_hand(u64 rsp, u64 address) {
  const Module* maker = known_module_at(address);
  const u64 top = process().wants_trampolines || !is_readable(rsp, sizeof(u64)) ? 0 : *at<u64>(rsp);
  const Module* target = known_module_at(top);
  if (maker == nullptr || target == nullptr || target->descriptor == nullptr || target->is_in_copy(top)) return;
  // A C library's own clone() calls the function that it finds there.
  const abi::Graph& graph = maker->graph();
  const u32 function = graph.function_of(abi::find_copy(graph, maker->offset_of(address)).block);
  if (!holds_word(&graph.text[graph.functions[function].name], "clone")) want_trampolines();
}

void notice_unseen_forks() { sys(__NR_madvise, TALLY_PROCESS, kPage, MADV_WIPEONFORK); }

}  // namespace tally::runtime

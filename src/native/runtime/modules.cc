#include "native/runtime/modules.h"

#include <elf.h>
#include <linux/mman.h>

#include "native/abi/position.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/mappings.h"
#include "native/runtime/sites.h"
#include "native/runtime/trampolines.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

bool is_loaded(u32 code) {
  for (const Module& module : process().modules) {
    if (module.end != 0 && module.code == code) return true;
  }
  return false;
}

// Returns its index. A module that is loaded again gets its old one, wherever it is now. Index 0 is for the unknown,
// and for when there is no room.
u32 add_code(abi::CodeRecord record, const char* path) {
  Process& self = process();
  if (self.code_offsets.size() == 0 && record.kind != abi::CodeRecord::unknown) add_code({}, "");
  for (u32 index = 1; index < self.code_offsets.size(); index++) {
    abi::CodeRecord& known = code_record(index);
    if (known.kind != record.kind || known.key != record.key) continue;
    record.packed_graph = known.packed_graph;
    if (!equals(known.path(), path) || (known.base != record.base && is_loaded(index))) continue;
    known.base = record.base;
    return index;
  }
  const auto path_size = static_cast<u32>(length_of(path) + 1);
  const u32 offset = self.code.size;
  const u64 zeros = 0;
  record.size = static_cast<u32>(align_up(sizeof record + path_size, alignof(abi::CodeRecord)));
  if (!self.code_offsets.reserve(self.code_offsets.size() + 1) ||
      append(self.code, self.record->code, &record, sizeof record, path, path_size) == nullptr ||
      append(self.code, self.record->code, &zeros, record.size - sizeof record - path_size) == nullptr) {
    self.code.size = offset;
    return 0;
  }
  self.code_offsets.push(offset);
  return self.code_offsets.size() - 1;
}

// Null if there is no memory for it.
Module* add_module(Module module) {
  // Ranges of generated code are only remembered to save asking again, so past this many they replace each other.
  constexpr u32 kMaxGeneratedRanges = 1024;
  Vector<Module>& modules = process().modules;
  u32 generated = 0;
  for (Module& row : modules) {
    const bool is_generated = row.end != 0 && code_record(row.code).kind == abi::CodeRecord::generated;
    if (row.end != 0 && (!is_generated || ++generated < kMaxGeneratedRanges)) continue;
    // Other threads read the row meanwhile, and take it for empty until it has an end.
    const u64 end = module.end;
    publish<u64>(row.end, module.end = 0);
    row = module;
    publish(row.end, end);
    return &row;
  }
  return modules.push(module) ? modules.end() - 1 : nullptr;
}

// Where the module was rewritten for, if that is free. A module that is loaded again goes on counting where it did.
// Returns 0 if there is no room.
u32 choose_area(const abi::Descriptor& descriptor) {
  Vector<Area>& areas = process().areas;
  for (const Area& area : areas) {
    if (area.key == descriptor.key) return area.begin;
  }
  u32 place = 0;
  const auto first_free_from = [&](u32 begin) {
    for (place = 0; place < areas.size() && areas[place].begin < begin + descriptor.area_size; place++) {
      begin = greatest(begin, areas[place].end);
    }
    return begin;
  };
  u32 begin = first_free_from(descriptor.area);
  if (begin != descriptor.area) begin = first_free_from(TALLY_LIBRARIES);
  const Area area{descriptor.key, begin, begin + descriptor.area_size};
  if ((begin != descriptor.area && descriptor.has(abi::kIsProgram)) || area.end > TALLY_HEAP ||
      !areas.reserve(areas.size() + 1) || !map_area_everywhere(area)) {
    return 0;
  }
  areas.push(area);
  memmove(&areas[place + 1], &areas[place], (areas.size() - 1 - place) * sizeof area);
  areas[place] = area;
  return begin;
}

bool move_area(const Module& module) {
  const abi::Descriptor& descriptor = *module.descriptor;
  const u64 code = module.begin + descriptor.runtime;
  const u64 size = descriptor.copy.end - descriptor.runtime;
  // A stand-alone library registers itself, and so is running this very code.
  const u64 still_runs = &descriptor == &own_descriptor() ? PROT_EXEC : 0;
  if (sys(__NR_mprotect, code, size, PROT_READ | PROT_WRITE | still_runs) != 0) return false;
  for (const u32 field : descriptor.area_fields) {
    u32 value = 0;
    __builtin_memcpy(&value, at<void>(module.begin + field), sizeof value);
    value += module.area - descriptor.area;
    __builtin_memcpy(at<void>(module.begin + field), &value, sizeof value);
  }
  return sys(__NR_mprotect, code, size, PROT_READ | PROT_EXEC) == 0;
}

void store_graph(const Module& module) {
  const abi::Array<u8>& graph = module.descriptor->packed_graph;
  if (module.code == 0 || graph.size == 0 || code_record(module.code).packed_graph.page != 0) return;
  const abi::List stored = store(graph.begin(), graph.size);
  publish(code_record(module.code).packed_graph, stored);
}

bool is_still_there(const Module& module) {
  return !module.may_vanish ||
         (is_readable(word(module.descriptor), sizeof(abi::Descriptor)) &&
          descriptor_at(word(module.descriptor)) != nullptr && module.descriptor->key == module.key);
}

Module* innermost_module_at(u64 address) {
  Module* found = nullptr;
  // A library can lie in a gap between the segments of a program.
  for (Module& module : process().modules.rows()) {
    if (address >= acquire(module.end) || address < module.begin) continue;
    if (found == nullptr || module.begin > found->begin) found = &module;
    if (module.rewritten != nullptr && module.rewritten != process().program && !module.may_vanish) break;
  }
  return found;
}

void forget(Module& module) {
  const u64 end = module.end;
  publish<u64>(module.end, 0);
  forget_targets(module.begin, end);
  for (Window* window = process().windows; window != nullptr && process().has_stacks; window = window->next) {
    for (CallFacts& facts : window->calls) {
      if (facts.site - module.area < module.area_end - module.area) facts.key = 0;
    }
  }
}

Module* add_uncounted(u64 begin, u64 end, const abi::CodeRecord& record, const char* path) {
  return add_module({.begin = begin, .end = end, .code = add_code(record, path)});
}

// `file_start` is where the first byte of the mapping's file is, or 0.
Module* identify(const Mapping& mapping, u64 file_start, u64 address) {
  const auto* header = at<Elf64_Ehdr>(file_start);
  if (mapping.path[0] != '/' || !is_readable(file_start, sizeof *header) ||
      after_prefix(at<char>(file_start), ELFMAG) == nullptr) {
    return add_uncounted(mapping.begin, mapping.end, {.kind = abi::CodeRecord::generated}, "");
  }
  // A stand-alone library that has not been entered yet.
  const u64 place = file_start + header->e_phoff - abi::kProgramHeadersOffset;
  if (place % kPage == 0 && is_readable(place, sizeof(abi::Descriptor)) && descriptor_at(place) != nullptr &&
      descriptor_at(place)->has(abi::kStandsAlone)) {
    register_module(*descriptor_at(place), nullptr);
    return known_module_at(address);
  }
  const u64 base = header->e_type == ET_EXEC ? 0 : file_start;
  return add_uncounted(mapping.begin, mapping.end, {.kind = abi::CodeRecord::file, .base = base}, mapping.path);
}

u64 hash_of(const char* text) {
  u64 hash = 0;
  while (*text != '\0') hash = mix(hash + *text++);
  return hash;
}

}  // namespace

const abi::Descriptor* descriptor_at(u64 address) {
  const auto* descriptor = at<abi::Descriptor>(address);
  return address % kPage == 0 && descriptor->magic == abi::kDescriptorMagic ? descriptor : nullptr;
}

abi::CodeRecord& code_record(u32 index) {
  return *reinterpret_cast<abi::CodeRecord*>(process().code.bytes + process().code_offsets[index]);
}

void register_module(const abi::Descriptor& descriptor, const abi::Original* original) {
  Process& self = process();
  const u64 begin = base_of(descriptor);
  Module module{begin, begin + descriptor.image_size, &descriptor, &descriptor, descriptor.key};
  if (!descriptor.has(abi::kIsProgram)) forget_modules(begin, module.end);
  if (self.wants_trampolines) forget_targets(begin, module.end);
  if (original != nullptr) module.device = original->device, module.inode = original->inode;
  const char* const path = original != nullptr ? original->path : "";
  module.may_vanish = descriptor.has(abi::kStandsAlone) && !descriptor.has(abi::kIsProgram);
  module.has_trampolines = descriptor.has(abi::kStandsAlone);

  module.area = descriptor.has(abi::kIsUncounted) ? 0 : choose_area(descriptor);
  if (module.area == 0 || (module.area != descriptor.area && !move_area(module))) {
    if (module.has_trampolines && !remove_trampolines(module, 0, abi::kNone)) die("there is no room for counters");
    module.descriptor = nullptr;
    module.may_vanish = false;
    module.code = add_code({.kind = abi::CodeRecord::file, .base = begin - descriptor.link_base}, path);
    if (!descriptor.has(abi::kIsUncounted)) add_note({abi::Note::retired, abi::Note::no_room, module.code});
    add_module(module);
    return;
  }
  module.area_end = module.area + descriptor.area_size;
  for (u32 i = 0; i < descriptor.words.size; i++)
    at<u64>(begin + descriptor.first_word)[i] = begin + descriptor.words[i];
  module.code = add_code({.kind = abi::CodeRecord::counted,
                          .base = begin,
                          .key = descriptor.key,
                          .flags = descriptor.flags,
                          .area = module.area,
                          .area_size = descriptor.area_size,
                          .sites = descriptor.sites},
                         path);
  if (module.code == 0) note_loss();
  store_graph(module);
  Module* added = add_module(module);
  if (added == nullptr) die("the program has no address space left for counters");
  if (self.wants_trampolines) install_trampolines(*added);

  abi::ModuleState& state = module.state();
  state.area = module.area;
  state.stray_return_site = module.area + descriptor.sites;
  state.is_registered = 1;
  publish<u8>(state.can_check_quickly, self.can_read_bases && !self.tells_threads_by_id ? 1 : 0);
}

void restate_modules() {
  for (const Module& module : process().modules) {
    if (module.end != 0 && module.descriptor != nullptr) code_record(module.code).base = module.begin;
  }
}

void store_graphs_again() {
  Process& self = process();
  for (u32 i = 0; i < self.code_offsets.size(); i++) code_record(i).packed_graph = {};
  for (const Module& module : self.modules) {
    if (module.end != 0 && module.descriptor != nullptr && is_still_there(module)) store_graph(module);
  }
}

void forget_modules(u64 begin, u64 end) {
  for (Module& module : process().modules) {
    // A module with gaps is gone only if its descriptor is.
    const bool is_gone = module.rewritten != nullptr
                             ? word(module.rewritten) - begin < end - begin ||
                                   (module.may_vanish && module.begin < end && module.end > begin)
                             : module.begin < end && module.end > begin;
    if (module.end != 0 && is_gone) forget(module);
  }
}

Module* known_module_at(u64 address) {
  Module* module = innermost_module_at(address);
  return module != nullptr && is_still_there(*module) ? module : nullptr;
}

Module* module_of_area(u32 offset) {
  for (Module& module : process().modules.rows()) {
    if (acquire(module.end) == 0 || module.descriptor == nullptr || offset < module.area) continue;
    if (offset < module.area_end && is_still_there(module)) return &module;
  }
  return nullptr;
}

Module* module_at(u64 address) {
  Module* known = innermost_module_at(address);
  if (known != nullptr && is_still_there(*known)) return known;
  if (known != nullptr) forget(*known);
  const u64 vdso = process().vdso;
  constexpr u64 kVdsoSize = 2 * kPage;
  if (vdso != 0 && address - vdso < kVdsoSize) {
    return add_uncounted(vdso, vdso + kVdsoSize, {.kind = abi::CodeRecord::vdso, .base = vdso}, "");
  }
  Mappings mappings;
  u64 file_start = 0;
  u64 file = 0;
  for (Mapping mapping; mappings.next(mapping) && mapping.begin <= address;) {
    if (mapping.path[0] != '\0' && (mapping.offset == 0 || hash_of(mapping.path) != file)) {
      file_start = mapping.offset == 0 ? mapping.begin : 0;
      file = hash_of(mapping.path);
    }
    if (address < mapping.end) return identify(mapping, file_start, address);
  }
  return nullptr;
}

u64 to_original(u64 address) {
  const Module* module = known_module_at(address);
  if (module == nullptr || !module->is_in_copy(address)) return address;
  return module->begin + abi::original_of(module->graph(), module->offset_of(address));
}

}  // namespace tally::runtime

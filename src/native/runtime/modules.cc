#include "native/runtime/modules.h"

#include <linux/elf.h>
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "native/runtime/region.h"
#include "native/runtime/sites.h"

namespace tally::runtime {
namespace {

// Returns 0, the instance for the unknown, if the ledger is full.
u32 add_instance(abi::Instance instance, const char* path) {
  abi::Ledger& ledger = *process().ledger;
  for (u32 i = 1; i < ledger.instance_count; i++) {
    const abi::Instance& known = ledger.instances[i];
    if (known.kind != instance.kind || known.key != instance.key) continue;
    if (instance.kind == abi::Instance::counted && instance.graph_granule == 0)
      instance.graph_granule = known.graph_granule;
    if (!equals(ledger.text + known.path, path)) continue;
    if (known.base == instance.base) return i;
    instance.path = known.path;
  }
  if (ledger.instance_count == abi::Ledger::kMaxInstances) {
    ledger.has_losses = 1;
    return 0;
  }
  if (instance.path == 0) instance.path = add_text(path, length_of(path));
  ledger.instances[ledger.instance_count] = instance;
  publish(ledger.instance_count, ledger.instance_count + 1);
  return ledger.instance_count - 1;
}

const Module& add_module(const Module& module) {
  Process& self = process();
  if (self.module_count == Process::kMaxModules) {
    // Ranges of other code are only remembered to save asking again.
    u32 kept = 0;
    for (const Module& known : self.modules) {
      if (known.descriptor != nullptr) self.modules[kept++] = known;
    }
    if (kept == Process::kMaxModules)
      die("the program has loaded more than 4096 modules; leave some out with --exclude");
    self.module_count = kept;
  }
  return self.modules[self.module_count++] = module;
}

// Where the module was rewritten for, if that is free. A module that is loaded again goes on counting where it did.
u32 choose_area(const abi::Descriptor& descriptor) {
  Process& self = process();
  for (u32 i = 0; i < self.area_count; i++) {
    if (self.areas[i].key == descriptor.key) return self.areas[i].begin;
  }
  const auto is_free = [&](u64 begin) {
    for (u32 i = 0; i < self.area_count; i++) {
      if (begin < self.areas[i].end && begin + descriptor.area_size > self.areas[i].begin) return false;
    }
    return begin + descriptor.area_size <= TALLY_HEAP;
  };
  u32 begin = descriptor.area;
  for (u32 i = 0; !is_free(begin) || self.area_count == Process::kMaxModules; i++) {
    if (i > self.area_count || descriptor.has(abi::kIsProgram))
      die("the program's modules need more counters than fit; leave some out");
    begin = i < self.area_count ? self.areas[i].end : TALLY_LIBRARIES;
  }
  self.areas[self.area_count++] = {descriptor.key, begin, begin + descriptor.area_size};
  return begin;
}

void move_area(const Module& module) {
  const abi::Descriptor& descriptor = *module.descriptor;
  const u64 code = module.begin + descriptor.runtime;
  const u64 size = descriptor.copy.end - descriptor.runtime;
  if (sys(__NR_mprotect, code, size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
    die("two libraries want the same counters, and this system forbids moving them");
  }
  for (const u32 field : descriptor.area_fields) {
    u32 value = 0;
    __builtin_memcpy(&value, at<void>(module.begin + field), sizeof value);
    value += module.area - descriptor.area;
    __builtin_memcpy(at<void>(module.begin + field), &value, sizeof value);
  }
  sys(__NR_mprotect, code, size, PROT_READ | PROT_EXEC);
}

void store_graph(const Module& module) {
  abi::Instance& instance = process().ledger->instances[module.instance];
  if (module.instance == 0 || instance.graph_size == 0 || instance.graph_granule != 0) return;
  publish(instance.graph_granule, store_in_region(module.descriptor->packed_graph.begin(), instance.graph_size));
}

bool is_still_there(const Module& module) {
  return !module.may_vanish ||
         (is_readable(word(module.descriptor), sizeof(abi::Descriptor)) &&
          descriptor_at(word(module.descriptor)) != nullptr && module.descriptor->key == module.key);
}

struct Mapping {
  u64 begin = 0;
  u64 end = 0;
  u64 file_start = 0;  // where the same file's first byte is mapped, or 0
  char path[abi::kMaxPath] = {};
};

// A line of /proc/self/maps: BEGIN-END PERMISSIONS OFFSET DEVICE INODE PATH
void parse_mapping(const char* line, Mapping& mapping) {
  const auto skip_field = [&] {
    while (*line != ' ' && *line != '\0') line++;
    while (*line == ' ') line++;
  };
  mapping.begin = parse_number(line, 16);
  mapping.end = parse_number(++line, 16);
  skip_field();
  skip_field();
  const u64 offset = parse_number(line, 16);
  for (int field = 0; field < 3; field++) skip_field();
  if (*line == '\0') {
    mapping.path[0] = '\0';
    return;
  }
  if (offset == 0 || !equals(line, mapping.path)) mapping.file_start = offset == 0 ? mapping.begin : 0;
  TextBuilder(mapping.path).add(line);
}

bool find_mapping(u64 address, Mapping& mapping) {
  const i64 file = sys(__NR_open, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char chunk[kPage];
  char line[abi::kMaxPath];
  size_t length = 0;
  for (i64 size = 0; mapping.end <= address && (size = sys(__NR_read, file, chunk, sizeof chunk)) > 0;) {
    for (i64 i = 0; i < size && mapping.end <= address; i++) {
      if (chunk[i] != '\n') {
        line[length] = chunk[i];
        length += length + 1 < sizeof line ? 1 : 0;
        continue;
      }
      line[length] = '\0';
      length = 0;
      parse_mapping(line, mapping);
    }
  }
  sys(__NR_close, file);
  return address >= mapping.begin && address < mapping.end;
}

const Elf64_Ehdr* elf_header_of(const Mapping& mapping) {
  const auto* header = at<Elf64_Ehdr>(mapping.file_start);
  const bool is_elf = mapping.path[0] == '/' && is_readable(mapping.file_start, sizeof *header) &&
                      after_prefix(at<char>(mapping.file_start), ELFMAG) != nullptr;
  return is_elf ? header : nullptr;
}

}  // namespace

const abi::Descriptor* descriptor_at(u64 address) {
  const auto* descriptor = at<abi::Descriptor>(address);
  return address % kPage == 0 && descriptor->magic == abi::kDescriptorMagic ? descriptor : nullptr;
}

void register_module(const abi::Descriptor& descriptor, const char* path) {
  Process& self = process();
  const u64 begin = word(&descriptor) - descriptor.address;
  forget_modules(begin, begin + descriptor.image_size);
  Module module{begin,
                begin + descriptor.image_size,
                &descriptor,
                descriptor.key,
                0,
                choose_area(descriptor),
                descriptor.has(abi::kStandsAlone) && !descriptor.has(abi::kIsProgram)};
  if (module.area != descriptor.area) move_area(module);
  for (u32 i = 0; i < descriptor.words.size; i++)
    at<u64>(begin + descriptor.first_word)[i] = begin + descriptor.words[i];
  module.instance = add_instance({.kind = abi::Instance::counted,
                                  .base = begin,
                                  .key = descriptor.key,
                                  .flags = descriptor.flags,
                                  .area = module.area,
                                  .area_size = descriptor.area_size,
                                  .sites = descriptor.sites,
                                  .graph_size = descriptor.packed_graph.size},
                                 path);
  store_graph(module);
  want_in_all_windows(module.area, module.area + descriptor.area_size);
  add_module(module);

  abi::ModuleState& state = module.state();
  state.area = module.area;
  state.stray_return_site = module.area + descriptor.sites;
  state.is_registered = 1;
  publish<u8>(state.can_check_quickly, self.can_read_bases && !self.tells_threads_by_id ? 1 : 0);
}

void store_graphs_again() {
  Process& self = process();
  for (u32 i = 0; i < self.ledger->instance_count; i++) self.ledger->instances[i].graph_granule = 0;
  for (u32 i = 0; i < self.module_count; i++) {
    if (self.modules[i].descriptor != nullptr && is_still_there(self.modules[i])) store_graph(self.modules[i]);
  }
}

void forget_modules(u64 begin, u64 end) {
  Process& self = process();
  for (u32 i = self.module_count; i-- > 0;) {
    const Module module = self.modules[i];
    if (module.begin >= end || module.end <= begin) continue;
    self.modules[i] = self.modules[--self.module_count];
    forget_targets(module.begin, module.end);
  }
}

const Module* known_module_at(u64 address) {
  const Process& self = process();
  for (u32 i = 0; i < self.module_count; i++) {
    const Module& module = self.modules[i];
    if (address < module.begin || address >= module.end) continue;
    if (is_still_there(module)) return &module;
    forget_modules(address, address + 1);
    break;
  }
  return nullptr;
}

const Module* module_at(u64 address) {
  if (const Module* known = known_module_at(address)) return known;
  const auto add_other = [](u64 begin, u64 end, abi::Instance instance, const char* path) {
    return &add_module({.begin = begin, .end = end, .instance = add_instance(instance, path)});
  };
  constexpr u64 kVdsoSize = 2 * kPage;
  const u64 vdso = process().vdso;
  if (vdso != 0 && address - vdso < kVdsoSize)
    return add_other(vdso, vdso + kVdsoSize, {.kind = abi::Instance::vdso, .base = vdso}, "");

  Mapping mapping;
  if (!find_mapping(address, mapping)) return nullptr;
  const Elf64_Ehdr* header = elf_header_of(mapping);
  if (header == nullptr) return add_other(mapping.begin, mapping.end, {.kind = abi::Instance::generated}, "");
  // A stand-alone library that has not been entered yet.
  const u64 place = mapping.file_start + header->e_phoff - abi::kProgramHeadersOffset;
  if (place % kPage == 0 && is_readable(place, sizeof(abi::Descriptor)) && descriptor_at(place) != nullptr) {
    register_module(*descriptor_at(place), "");
    return known_module_at(address);
  }
  const u64 base = header->e_type == ET_EXEC ? 0 : mapping.file_start;
  return add_other(mapping.begin, mapping.end, {.kind = abi::Instance::file, .base = base}, mapping.path);
}

u64 to_original(u64 address) {
  const Module* module = known_module_at(address);
  if (module == nullptr || !module->is_in_copy(address)) return address;
  return module->begin + abi::original_of(module->graph(), module->offset_of(address));
}

}  // namespace tally::runtime

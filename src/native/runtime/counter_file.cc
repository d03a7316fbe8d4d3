// No descriptor normally stays open in the program. More of the file is mapped without one: mremap with an old size of
// zero duplicates a shared mapping, to any length, and the part that is wanted is then moved into place.
#include "native/runtime/counter_file.h"

#include <linux/mman.h>

#include "native/runtime/output_file.h"

namespace tally::runtime {
namespace {

constexpr u64 kSharedBegin = TALLY_PROCESS + kMaxPrivateMemory;
// Linux puts programs and their heaps above this.
constexpr u64 kSharedLimit = kSharedBegin + (u64{1} << 30);

u64 take_addresses(u32 pages) {
  Process& self = process();
  // A long line of forked children goes round; each has unmapped what its parent had.
  if (self.shared_end == 0 || self.shared_end + pages * kPage > kSharedLimit) self.shared_end = kSharedBegin;
  self.shared_end += pages * kPage;
  return self.shared_end - pages * kPage;
}

u64 map_by_duplicating(const MappedFile& file, u32 first, u64 size, u64 address) {
  const u64 skipped = u64{first - file.cursor_page} * kPage;
  const i64 whole = sys(__NR_mremap, file.cursor, 0, skipped + size, MREMAP_MAYMOVE);
  if (whole < 0) return 0;
  sys(__NR_munmap, whole, skipped);
  if (address == 0) return whole + skipped;
  if (sys(__NR_mremap, whole + skipped, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) >= 0) return address;
  sys(__NR_munmap, whole + skipped, size);
  return 0;
}

void move_cursor(u32 page, u64 address) {
  process().file.cursor_page = page;
  process().file.cursor = address;
}

}  // namespace

MappedFile map_file(i64 descriptor, u64 address) {
  MappedFile file{.descriptor = descriptor};
  file.cursor = descriptor >= 0 ? map_pages(file, 0, 1, address) : 0;
  file.is_private = file.cursor == 0;
  if (file.is_private && address != 0 && map_anonymous(address, kPage)) file.cursor = address;
  file.header = at<abi::FileHeader>(file.cursor);
  return file;
}

u32 take_pages(MappedFile& file, u32 count) {
  if (file.is_private) return 0;
  abi::FileHeader& header = *file.header;
  u32 first = acquire(header.pages);
  do {
    if (count > header.capacity - first && !grow_output(u64{first} + count)) return 0;
  } while (
      !__atomic_compare_exchange_n(&header.pages, &first, first + count, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return first;
}

u64 map_pages(const MappedFile& file, u32 first, u32 count, u64 address) {
  const u64 size = count * kPage;
  // A duplicate is preferred where there is a choice, since the program's mlockall(MCL_FUTURE) does not lock it.
  const bool is_kept = &file == &process().file && file.descriptor < 0;
  if (const u64 mapped = file.descriptor < 0 ? map_by_duplicating(file, first, size, address) : 0) return mapped;
  const i64 descriptor = is_kept ? process().group.kept_file : file.descriptor;
  if (descriptor < 0) return 0;
  const i64 mapped = sys(__NR_mmap, address, size, PROT_READ | PROT_WRITE, MAP_SHARED | (address != 0 ? MAP_FIXED : 0),
                         descriptor, first * kPage);
  return mapped < 0 ? 0 : mapped;
}

void list_process(abi::FileHeader& header, abi::ProcessRecord& record, u32 page) {
  record.previous = header.last_process;
  while (!__atomic_compare_exchange_n(&header.last_process, &record.previous, page, false, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

void use_file(i64 descriptor) { process().file = map_file(descriptor, take_addresses(1)); }

u32 map_new(u32 count, u64 address) {
  MappedFile& file = process().file;
  const u32 first = take_pages(file, count);
  if (first != 0 && map_pages(file, first, count, address) != 0) {
    move_cursor(first + count - 1, address + (count - 1) * kPage);
    return first;
  }
  note_loss();
  return map_anonymous(address, count * kPage) ? 0 : abi::kNone;
}

void* map_new_record(u32 count, u32& page) {
  const u64 address = take_addresses(count);
  page = map_new(count, address);
  return page != abi::kNone ? at<void>(address) : nullptr;
}

void begin_record() {
  Process& self = process();
  const SharedList known_code = self.code;
  self.record = nullptr;
  self.mailbox = nullptr;
  self.code = self.extents = self.notes = {};
  u32 page = 0;
  self.record = static_cast<abi::ProcessRecord*>(map_new_record(1, page));
  if (self.record == nullptr) die("the program has no address space left for counters");
  self.record->state = abi::ProcessRecord::running;
  self.record->pid = self.pid;
  if (known_code.size != 0 && append(self.code, self.record->code, known_code.bytes, known_code.size) == nullptr) {
    die("the program has no address space left for counters");
  }
  if (page != 0) return list_process(*self.file.header, *self.record, page);
  __atomic_fetch_add(&self.file.header->lost_processes, 1, __ATOMIC_RELAXED);
}

bool resume_record() {
  Process& self = process();
  const u64 address = take_addresses(1);
  self.record = at<abi::ProcessRecord>(address);
  for (u32 page = acquire(self.file.header->last_process); page != 0; page = self.record->previous) {
    if (map_pages(self.file, page, 1, address) == 0) break;
    if (self.record->state == abi::ProcessRecord::starting && self.record->pid == self.pid) return true;
  }
  return false;
}

void drop_inherited_mappings(u64 begin, u64 end) {
  if (begin > end) sys(__NR_munmap, begin, kSharedLimit - begin);
  if (begin > end) begin = kSharedBegin;
  sys(__NR_munmap, begin, end - begin);
}

u8* append(SharedList& list, abi::List& shared, const void* bytes, u32 size, const void* more, u32 more_size) {
  const u32 new_size = list.size + size + more_size;
  if (new_size >= list.capacity) {
    const u32 pages = pages_for(2 * u64{new_size} + 1);
    u32 page = 0;
    auto* moved = static_cast<u8*>(map_new_record(pages, page));
    if (moved == nullptr) return nullptr;
    memcpy(moved, list.bytes, list.size);
    list = {moved, page, list.size, static_cast<u32>(pages * kPage)};
  }
  u8* const place = list.bytes + list.size;
  memcpy(place, bytes, size);
  memcpy(place + size, more, more_size);
  list.size = new_size;
  if (list.page != 0) publish(shared, {list.page, list.size});
  return place;
}

void reserve_list(SharedList& list, abi::List& shared) { append(list, shared, nullptr, 0); }

abi::List store(const void* bytes, u32 size) {
  MappedFile& file = process().file;
  const u32 page = take_pages(file, pages_for(size));
  const u64 address = page != 0 ? map_pages(file, page, pages_for(size), 0) : 0;
  if (address == 0) {
    note_loss();
    return {};
  }
  memcpy(at<void>(address), bytes, size);
  sys(__NR_munmap, address, size);
  return {page, size};
}

void add_note(const abi::Note& note) {
  if (append(process().notes, process().record->notes, &note, sizeof note) == nullptr) note_loss();
}

void note_loss() {
  if (process().record != nullptr) process().record->has_losses = 1;
}

}  // namespace tally::runtime

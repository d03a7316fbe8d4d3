// The process's side of abi/counter_file.h: taking pages, mapping them, and keeping its record. The caller holds the
// Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

constexpr u32 pages_for(u64 size) { return static_cast<u32>(align_up(size, kPage) / kPage); }

// Maps the header, at `address` or anywhere if that is 0. The file is private if that fails.
MappedFile map_file(i64 descriptor, u64 address);
// Returns the first page, or 0 if the file has no room.
u32 take_pages(MappedFile& file, u32 count);
// At `address`, in place of what was there, or anywhere if that is 0. Returns 0 on failure.
u64 map_pages(const MappedFile& file, u32 first, u32 count, u64 address);
// Lets the file's readers find a complete record.
void list_process(abi::FileHeader& header, abi::ProcessRecord& record, u32 page);

// Makes this the process's counter file.
void use_file(i64 descriptor);
// Gives the process a new record in its file, with the code that it knew before.
void begin_record();
// Takes over the record that the program before this one made. Returns false if there is none.
bool resume_record();
// For a forked child, once it has a record of its own: unmaps what lies before `end`, which is its parent's.
void drop_inherited_mappings(u64 begin, u64 end);

// New pages of the process's file at `address`, for good. Returns their first page. Where the file has no room it
// returns 0 and the memory is private, so that the program still runs; and where there is not even that, abi::kNone.
u32 map_new(u32 count, u64 address);
// The same, at the next address after the process's record. Null on failure.
void* map_new_record(u32 count, u32& page);

// Returns where the bytes went; null if there is no room. Earlier pointers into the list are then no longer valid.
u8* append(SharedList& list, abi::List& shared, const void* bytes, u32 size, const void* more = nullptr,
           u32 more_size = 0);
// Gives an empty list its first page now.
void reserve_list(SharedList& list, abi::List& shared);
// Copies bytes into pages of their own.
abi::List store(const void* bytes, u32 size);

void add_note(const abi::Note& note);
// Some counts are kept where no reader will see them.
void note_loss();

}  // namespace tally::runtime

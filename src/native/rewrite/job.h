// What the passes of one rewrite share.
#pragma once

#include <map>
#include <optional>

#include "binary/unwind/exception_table.h"
#include "binary/x86/assembler.h"
#include "native/plan/plan.h"
#include "native/rewrite/elf_writer.h"
#include "native/rewrite/rewrite.h"

namespace tally::rewrite {

// The kinds of x86::Reference, and what their ids are.
enum Target : u8 {
  kOriginal,  // an address
  kNumber,    // itself
  kLabel,     // one of the function's labels; only until its fragments are finished
  kMainCode,  // the addend is an offset into one of the function's fragments
  kSideCode,
  kBlockBody,    // a block
  kBlockCalled,  // a block, as its direct callers enter it
  kRoutine,      // an abi::Routine
  kTableGuard,   // a jump table: the word that holds its address
  kTableShadow,  // a jump table: the displacement that makes its load read the translated entries
  kImageEnd,
  // The rest are places in the module's area.
  kCounter,
  kSite,      // numbered within the function
  kCallSite,  // a block
};

// A jump in the original code that leads into the copy.
struct Trampoline {
  u32 block = 0;
  u32 hop = 0;  // where there is room only for a short jump: the padding that holds the long one
};

struct Note {
  u32 offset = 0;
  std::optional<u32> original;
  const char* reason = nullptr;
};

// A run of generated code with its own FDE.
struct Fragment {
  x86::Assembler::Code code;
  std::vector<abi::Span> spans;
  std::vector<u8> frame_program;
  std::vector<unwind::CallSite> call_sites;  // starts are offsets, and landing pads are still the original ones
  std::vector<Note> notes;
  u32 address = 0;
};

struct Door {
  u32 block = 0;
  u32 offset = 0;  // in the side fragment
};

struct FunctionCode {
  Fragment main;
  Fragment side;  // what seldom runs
  std::vector<abi::SiteOrigin> sites;
  std::vector<u8> pieces;
  std::vector<abi::Access> accesses;
  std::vector<Door> doors;  // by block
  u32 first_site = 0;
  u32 flag_saving_counters = 0;
  bool is_explained = false;
};

struct TableLayout {
  u32 shadow = 0;
  u32 guard = 0;
};

struct Layout : Placement {
  u32 area = 0;
  u32 area_size = 0;
  u32 sites = 0;                     // from the start of the area
  std::vector<Fragment*> fragments;  // by address
  std::vector<TableLayout> tables;
  std::vector<u32> words;
};

struct Job {
  Job(const elf::File& file, const Options& given) : options(given), program(file) {}

  bool has(u32 any_of) const { return (flags & any_of) != 0; }
  bool has_steps() const { return has(abi::kHasStacks | abi::kHasClock); }
  u32 door_address(u32 block) const;

  const Options& options;
  cfg::Program program;
  u32 flags = 0;                        // abi::ModuleFlag
  std::vector<Trampoline> trampolines;  // by block
  std::vector<u32> unpatched;           // functions
  u32 sealed_code = 0;
  std::map<u32, abi::Allocator> allocators;  // these two by function
  std::map<u32, std::string> region_functions;
  plan::Plan plan;
  std::vector<u8> entry_lengths;  // for each block, the code before its body that direct callers run
  std::vector<FunctionCode> code;
  Layout layout;
};

// The passes, in order.
u32 classify(const cfg::Image& image, const Options& options);
void find_watched_functions(Job& job);
void choose_trampolines(Job& job);
void emit_function(Job& job, u32 function);
void lay_out_code(Job& job);

DataSegment write_data_segment(Job& job);
void resolve_fixups(Job& job);

// Parts of write_data_segment(), which append to `out`. It will be loaded at job.layout.data.
cfg::Range write_unwind_tables(const Job& job, ByteWriter& out);
void write_shadow_tables(Job& job, ByteWriter& out);

// The jumps of the trampolines, by address.
std::vector<abi::Trampoline> encode_trampolines(const Job& job);

}  // namespace tally::rewrite

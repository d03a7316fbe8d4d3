// Finds the functions whose calls the runtime must see: allocators for --heap, and those that --region names.
#include <algorithm>
#include <cstring>
#include <map>

#include "base/support/text.h"
#include "native/rewrite/job.h"
#include "profile/names/names.h"

namespace tally::rewrite {
namespace {

using abi::Allocator;

constexpr Allocator kMalloc{.size = 1};
constexpr Allocator kSizeSecond{.size = 2};
constexpr Allocator kCalloc{.size = 1, .count = 2};
constexpr Allocator kRealloc{.size = 2, .freed = 1};
constexpr Allocator kFree{.freed = 1};

// Without the prefix that an allocator may give all its functions.
std::optional<Allocator> c_allocator(std::string_view name) {
  static const std::map<std::string_view, Allocator> kFunctions = {
      {"malloc", kMalloc},
      {"valloc", kMalloc},
      {"pvalloc", kMalloc},
      {"mallocx", kMalloc},
      {"calloc", kCalloc},
      {"realloc", kRealloc},
      {"rallocx", kRealloc},
      {"reallocarray", {.size = 2, .count = 3, .freed = 1}},
      {"memalign", kSizeSecond},
      {"aligned_alloc", kSizeSecond},
      {"posix_memalign", {.size = 3, .result = 1}},
      {"free", kFree},
      {"cfree", kFree},
      {"free_sized", kFree},
      {"free_aligned_sized", kFree},
      {"dallocx", kFree},
      {"sdallocx", kFree},
  };
  const auto found = kFunctions.find(name);
  return found != kFunctions.end() ? std::optional(found->second) : std::nullopt;
}

// mimalloc has many more, most of them variants of the C functions with further arguments at the end.
std::optional<Allocator> mimalloc_function(std::string_view name) {
  const bool takes_heap = name.starts_with("heap_");
  if (takes_heap) name.remove_prefix(std::strlen("heap_"));
  for (const std::string_view suffix : {"_at", "_nothrow", "_aligned", "_small", "_size"}) {
    if (name.ends_with(suffix) && name != "malloc_size") name.remove_suffix(suffix.size());
  }
  std::optional<Allocator> shape = c_allocator(name);
  if (name == "zalloc" || (name == "new" && !takes_heap)) shape = kMalloc;
  if (name == "mallocn" || name == "new_n") shape = kCalloc;
  if (name == "rezalloc") shape = kRealloc;
  if (name == "strdup") shape = Allocator{.size = 1, .is_text = 1};
  if (!shape || !takes_heap) return shape;
  const auto next = [](u32 position) { return position != 0 ? (position + 1) % 8 : 0; };
  return Allocator{next(shape->size), next(shape->count), next(shape->freed), 0, shape->is_text};
}

std::optional<Allocator> allocator_named(std::string_view name) {
  name = name.substr(0, name.find('@'));
  // `new` and `delete` in all their forms. The placement forms take a pointer, and allocate nothing.
  const auto is_operator = [&](std::string_view stem) {
    if (!name.starts_with(stem)) return false;
    std::string_view rest = name.substr(stem.size());
    for (const std::string_view part : {"m", "St11align_val_t", "RKSt9nothrow_t"}) {
      if (rest.starts_with(part)) rest.remove_prefix(part.size());
    }
    return rest.empty();
  };
  if (is_operator("_Znwm") || is_operator("_Znam")) return kMalloc;
  if (is_operator("_ZdlPv") || is_operator("_ZdaPv")) return kFree;
  // Since Rust 1.87 these are mangled, and end with the old name.
  const auto is_rusts = [&](std::string_view old) {
    return name == old || (name.starts_with("_R") && name.ends_with(old));
  };
  if (is_rusts("__rust_alloc") || is_rusts("__rust_alloc_zeroed")) return kMalloc;
  if (is_rusts("__rust_realloc")) return Allocator{.size = 4, .freed = 1};
  if (is_rusts("__rust_dealloc")) return kFree;
  if (name.starts_with("mi_")) return mimalloc_function(name.substr(std::strlen("mi_")));
  for (const std::string_view prefix : {"__libc_", "je_", "_rjem_", "tc_"}) {
    if (name.starts_with(prefix)) return c_allocator(name.substr(prefix.size()));
  }
  return c_allocator(name);
}

// Calls `visit(function, name)` for every name of every function that has a frame of its own.
template <typename Visit>
void for_each_name(const cfg::Program& program, const Visit& visit) {
  const cfg::Image& image = program.image;
  for (u32 index = 0; index < program.functions.size(); index++) {
    const cfg::Function& function = program.functions[index];
    if (!function.is_part && !function.is_plt_stub && !function.name.empty()) visit(index, function.name);
  }
  for (const std::vector<elf::Symbol>& symbols : {image.dynamic.symbols(), image.file.symbols(SHT_SYMTAB)}) {
    for (const elf::Symbol& symbol : symbols) {
      if (symbol.type != STT_FUNC || symbol.section == SHN_UNDEF || !image.is_code(symbol.address - image.base))
        continue;
      const u32 block = program.block_at(static_cast<u32>(symbol.address - image.base));
      if (block == cfg::kNone || !program.is_entry(block)) continue;
      const u32 function = program.blocks[block].function;
      if (program.functions[function].name != symbol.name) visit(function, symbol.name);
    }
  }
}

}  // namespace

void find_watched_functions(Job& job) {
  // glibc's loader has an allocator for its own start-up, which frees nothing.
  const bool tracks_heap = job.options.style.tracks_heap && (!job.has(abi::kIsLoader) || job.has(abi::kLoaderIsLibc));
  const std::vector<std::string>& globs = job.options.region_globs;
  if (!tracks_heap && globs.empty()) return;
  for_each_name(job.program, [&](u32 function, std::string_view symbol) {
    if (const std::optional<Allocator> shape = tracks_heap ? allocator_named(symbol) : std::nullopt) {
      job.allocators.try_emplace(function, *shape);
      if (shape->size != 0 && !symbol.starts_with("_Z")) job.flags |= abi::kHasAllocator;
    }
    if (globs.empty()) return;
    const std::string name = comparable_name(symbol);
    const auto matches = [&](const std::string& glob) {
      return glob_matches(glob, name) || glob_matches(glob + "(*", name) || glob == symbol;
    };
    if (std::ranges::any_of(globs, matches)) job.region_functions.try_emplace(function, name);
  });
}

}  // namespace tally::rewrite

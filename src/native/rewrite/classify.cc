// What kind of module a file is, as far as the generated code and the runtime must know.
#include <algorithm>

#include "native/rewrite/job.h"

namespace tally::rewrite {
namespace {

// A stripped program may export no symbols, but OCaml's runtime in it still holds the name of its environment variable.
bool is_ocaml(const cfg::Image& image) {
  const bool has_symbols = std::ranges::any_of(image.starts, [](const cfg::DeclaredStart& start) {
    return start.name == "caml_start_program" || (start.name.starts_with("caml") && start.name.ends_with("__entry"));
  });
  return has_symbols || (image.file.find_section(".symtab") == nullptr &&
                         to_text(image.file.bytes()).find("OCAMLRUNPARAM") != std::string_view::npos);
}

// These runtimes find a frame's layout by looking its return address up in tables that tally does not rewrite. The
// section .svm_heap is that of a native image from GraalVM.
bool looks_up_return_addresses(const cfg::Image& image) {
  const bool has_go_note =
      std::ranges::any_of(image.file.notes(), [](const elf::Note& note) { return note.owner == "Go"; });
  const bool has_sections = std::ranges::any_of(image.file.sections(), [](const elf::Section& section) {
    return section.name.ends_with(".gopclntab") || section.name == ".go.buildinfo" ||
           section.name == ".llvm_stackmaps" || section.name == ".svm_heap";
  });
  return has_go_note || has_sections || is_ocaml(image);
}

// An exception table whose types need relocation at load time cannot be written again.
bool has_absolute_exception_types(const cfg::Image& image) {
  return image.is_relocatable && std::ranges::any_of(image.frames.cies, [](const unwind::Cie& cie) {
           return cie.personality_encoding != unwind::encoding::kOmitted &&
                  (cie.personality_encoding & unwind::encoding::kBaseMask) == unwind::encoding::kAbsolute;
         });
}

// glibc saves AT_PHDR at start-up, and leaves a note in every program. A static program with another C library may look
// the unwind tables up there at any time.
bool reads_headers_to_unwind(const cfg::Image& image) {
  const auto is_glibcs = [](const elf::Note& note) { return note.owner == "GNU" && note.type == NT_GNU_ABI_TAG; };
  return !image.landing_pads.empty() && std::ranges::none_of(image.file.notes(), is_glibcs);
}

}  // namespace

u32 classify(const cfg::Image& image, const Options& options) {
  const bool has_interpreter = image.file.find_segment(PT_INTERP) != nullptr;
  const bool is_program = !image.is_relocatable || (image.dynamic.value(DT_FLAGS_1).value_or(0) & DF_1_PIE) != 0;
  const bool can_start = image.file.header().e_entry != 0 && !has_interpreter && !image.dynamic.value(DT_NEEDED);
  const bool is_loader = !is_program && can_start && image.has_symbol("_dl_debug_state");
  const bool is_self_contained = can_start && (is_program || is_loader);
  const bool swaps_returns = options.style.returns == Returns::automatic
                                 ? looks_up_return_addresses(image) || has_absolute_exception_types(image)
                                 : options.style.returns == Returns::original;
  u32 flags = 0;
  if (options.style.has_stacks) flags |= abi::kHasStacks;
  if (options.style.has_clock) flags |= abi::kHasClock;
  if (swaps_returns) flags |= abi::kSwapsReturns;
  if (options.style.returns == Returns::original && !options.stands_alone) flags |= abi::kSharesReturns;
  if (can_start && is_program && reads_headers_to_unwind(image)) flags |= abi::kKeepsHeaders;
  if (options.stands_alone) flags |= abi::kStandsAlone;
  if (is_program) flags |= abi::kIsProgram;
  if (is_loader) flags |= abi::kIsLoader;
  if (is_loader && image.has_symbol("__libc_start_main")) flags |= abi::kLoaderIsLibc;
  if ((options.stands_alone || options.style.has_foreign_libc) && !is_self_contained) flags |= abi::kHasForeignLibc;
  return flags;
}

}  // namespace tally::rewrite

// The binaries, debug info and source text behind one side of a comparison. All are read when first needed.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "binary/symbols/source_files.h"
#include "views/source/positions.h"

namespace tally::diff {

constexpr size_t kOld = 0;
constexpr size_t kNew = 1;

template <typename T>
using BothSides = std::array<T, 2>;

// Runs body(kOld) and body(kNew) at the same time. Each may touch only its own side.
void for_both_sides(const std::function<void(size_t side)>& body);

// The index of files is filled on first use, so two threads cannot share one.
symbols::SearchOptions with_own_index(symbols::SearchOptions search);

class SideSource {
 public:
  // `own` must outlive this.
  SideSource(const Profile& own, const Profile& other, const symbols::SearchOptions& search);

  // Whether the other side ran the very same file. Nothing in such a module was renamed, moved or built differently.
  bool is_shared(ModuleId module) const { return is_shared_[module]; }
  // The other modules in which something ran.
  const std::vector<ModuleId>& own_modules() const { return own_modules_; }

  // Null unless the text is at hand, and is known to be what was compiled.
  const symbols::SourceText* text_of(const symbols::SourceFile* file);

  const Profile& profile;
  symbols::Binaries binaries;
  source::Positions positions;

 private:
  symbols::SourceFiles texts_;
  std::vector<bool> is_shared_;
  std::vector<ModuleId> own_modules_;
};

// The module of `profile` that is the same file, or null.
const Module* same_file_in(const Profile& profile, const Module& module);

// What pairs a module between builds: a library's name up to ".so", or for the program, just that it is the program.
std::string role_of(const Module& module);

// Whether a library, or a source file, comes with the system or the compiler rather than with the project.
bool is_system_module(const Module& module);
bool is_system_source(std::string_view path);

// A function's name with no template arguments and no parameters.
std::string bare_name(std::string_view name);

}  // namespace tally::diff

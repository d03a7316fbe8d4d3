#include "views/diff/side_source.h"

#include <algorithm>
#include <exception>

#include "base/support/file.h"
#include "base/support/parallel.h"
#include "profile/model/module_order.h"
#include "profile/names/abridge.h"

namespace tally::diff {
namespace {

bool starts_with_any(std::string_view path, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return path.starts_with(start); });
}

}  // namespace

// If both sides fail, the error is always that of the old one.
void for_both_sides(const std::function<void(size_t side)>& body) {
  BothSides<std::exception_ptr> errors;
  parallel_for(errors.size(), [&](size_t side) {
    try {
      body(side);
    } catch (...) {
      errors[side] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

symbols::SearchOptions with_own_index(symbols::SearchOptions search) {
  search.index = symbols::new_file_index();
  return search;
}

SideSource::SideSource(const Profile& own, const Profile& other, const symbols::SearchOptions& search)
    : profile(own), binaries(own, with_own_index(search)), positions(own, binaries) {
  for (ModuleId id = 0; id < own.modules.size(); id++) {
    is_shared_.push_back(same_file_in(other, own.modules[id]) != nullptr);
    if (!is_shared_.back() && !own.modules[id].blocks.empty()) own_modules_.push_back(id);
  }
}

const symbols::SourceText* SideSource::text_of(const symbols::SourceFile* file) {
  const symbols::SourceText& text = texts_.read(file);
  return text.lines.empty() || texts_.is_newer(*file) ? nullptr : &text;
}

const Module* same_file_in(const Profile& profile, const Module& module) {
  const auto found = std::ranges::lower_bound(
      profile.modules, module, [](const Module& a, const Module& b) { return has_lesser_identity(a, b); });
  return found != profile.modules.end() && !has_lesser_identity(module, *found) ? &*found : nullptr;
}

std::string role_of(const Module& module) {
  const std::string_view name = base_name(module.path);
  const size_t version = name.find(".so.");
  return module.is_program ? "the program"
                           : std::string(version == std::string_view::npos ? name : name.substr(0, version + 3));
}

bool is_system_module(const Module& module) {
  return !module.is_program && starts_with_any(module.path, {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"});
}

bool is_system_source(std::string_view path) {
  constexpr std::string_view kFolders[] = {"/include/c++/", "/lib/gcc/",         "/lib/clang/",      "/sysroot/usr/",
                                           "/lib/rustlib/", "/.cargo/registry/", "/cargo/registry/", "/pkg/mod/"};
  return starts_with_any(path, {"/usr/include/", "/usr/lib/", "/usr/share/", "/usr/local/include/", "/usr/local/go/",
                                "/rustc/", "/rust/deps/"}) ||
         std::ranges::any_of(kFolders, [&](std::string_view folder) { return path.find(folder) != path.npos; });
}

std::string bare_name(std::string_view name) {
  // Rust's `<Lexer as Iterator>::next` would be left with neither type.
  std::string bare = name.starts_with('<') ? std::string(name) : replace_brackets(name, '<', '>', "");
  bare = replace_brackets(bare, '(', ')', "");
  for (const std::string_view end : {" const", "()"}) {
    if (bare.ends_with(end)) bare.erase(bare.size() - end.size());
  }
  return bare;
}

}  // namespace tally::diff

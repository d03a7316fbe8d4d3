#include "binary/symbols/file_index.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/support/error.h"
#include "binary/elf/file.h"

namespace tally::symbols {
namespace {

namespace fs = std::filesystem;

// Sorted. Links to files count, but links to folders are not followed, since they can form loops.
std::vector<std::string> files_below(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
  for (; entry != fs::end(entry); entry.increment(error)) {
    if (entry->is_regular_file(error)) paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

std::shared_ptr<FileIndex> new_file_index() { return std::make_shared<FileIndex>(); }

FileIndex& FileIndex::of(const SearchOptions& search) {
  FileIndex& index = *search.index;
  if (std::exchange(index.is_open_, true)) return index;
  index.unwalked_folders_ = search.folders;
  for (const std::string& input : search.inputs) {
    index.add_archive(input == "-" ? "/dev/stdin" : input);
    for (const std::string& path : files_below(input)) {
      if (path.ends_with(".tally")) index.add_archive(path);
    }
  }
  return index;
}

void FileIndex::add_archive(const std::string& path) {
  if (!is_regular_file(path) || access(path.c_str(), R_OK) != 0) return;
  MappedFile file(path);
  if (!is_archive(file.bytes())) return;
  const Archive& archive = archives_.emplace_back(archive_files_.emplace_back(std::move(file)).bytes(), path);
  for (const ArchiveMember& member : archive.members()) {
    if (member.kind == ArchiveMember::Kind::source) {
      sources_.try_emplace({member.module, member.stated_path}, archive, member);
    } else if (member.kind == ArchiveMember::Kind::binary) {
      by_name_[std::string(base_name(member.path))].emplace_back(archive, member);
      by_build_id_[member.build_id].emplace_back(archive, member);
    }
  }
}

const FileIndex::Table& FileIndex::by_name() {
  for (const std::string& folder : std::exchange(unwalked_folders_, {})) {
    for (const std::string& path : files_below(folder)) {
      by_name_[std::string(base_name(path))].emplace_back(path);
      unread_files_.push_back(path);
    }
  }
  return by_name_;
}

Locations FileIndex::named(std::string_view name) {
  const auto found = by_name().find(name);
  return found != by_name_.end() ? found->second : Locations();
}

Locations FileIndex::ending_in(std::string_view suffix) {
  Locations all;
  for (const auto& [name, locations] : by_name()) {
    if (name.ends_with(suffix)) all.insert(all.end(), locations.begin(), locations.end());
  }
  return all;
}

Locations FileIndex::with_build_id(const std::string& build_id) {
  by_name();
  for (const std::string& path : std::exchange(unread_files_, {})) {
    try {
      const MappedFile file(path);
      if (!elf::has_elf_magic(file.bytes())) continue;
      const elf::File elf(file.bytes(), path);
      if (elf.header().e_type != ET_CORE) by_build_id_[elf.build_id()].emplace_back(path);
    } catch (const Error&) {
      continue;  // nothing says that this file is one of those wanted
    }
  }
  return by_build_id_[build_id];
}

const Location* FileIndex::archived_source(const std::string& module, const std::string& stated_path) const {
  const auto found = sources_.find({module, stated_path});
  return found != sources_.end() ? &found->second : nullptr;
}

bool is_regular_file(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

}  // namespace tally::symbols

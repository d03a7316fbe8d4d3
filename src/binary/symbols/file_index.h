// The files in and below the search folders, and in the archives being read, by name and by build id.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "binary/symbols/archive.h"
#include "binary/symbols/search.h"

namespace tally::symbols {

// A file on disk, or a member of an archive.
struct Location {
  Location(std::string file_path) : path(std::move(file_path)) {}
  Location(const Archive& in, const ArchiveMember& entry) : path(entry.path), archive(&in), member(&entry) {}

  std::string path;
  const Archive* archive = nullptr;
  const ArchiveMember* member = nullptr;
};

using Locations = std::vector<Location>;

// Each part is built when it is first needed: most look-ups succeed at a known path, and never walk a folder.
class FileIndex {
 public:
  static FileIndex& of(const SearchOptions& search);

  // Files whose last path component is `name`, or ends in `suffix`.
  Locations named(std::string_view name);
  Locations ending_in(std::string_view suffix);
  // ELF files. An empty id gives those that have none, and every other binary in an archive.
  Locations with_build_id(const std::string& build_id);
  // Null if no archive lists this source of this module.
  const Location* archived_source(const std::string& module, const std::string& stated_path) const;

 private:
  using Table = std::map<std::string, Locations, std::less<>>;

  void add_archive(const std::string& path);
  const Table& by_name();

  bool is_open_ = false;
  std::vector<std::string> unwalked_folders_;
  std::vector<std::string> unread_files_;
  std::deque<MappedFile> archive_files_;
  std::deque<Archive> archives_;
  Table by_name_;
  Table by_build_id_;
  std::map<std::pair<std::string, std::string>, Location> sources_;
};

bool is_regular_file(const std::string& path);

}  // namespace tally::symbols

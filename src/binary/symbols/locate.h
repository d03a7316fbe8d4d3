// Finds files by their identity. A file is only ever returned if its build id, hash or checksum is the wanted one.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/elf/file.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::symbols {

struct OpenElf {
  explicit OpenElf(const std::string& path) : mapping(path), elf(mapping.bytes(), path) {}

  OpenElf(std::vector<u8> bytes, const std::string& name) : made(std::move(bytes)), elf(made, name) {}

  std::vector<u8> made;  // in place of a file
  MappedFile mapping;
  elf::File elf;
};

// The recorded file, from its path, a search folder, a build-id folder, the cache or debuginfod. Fails if none matches.
std::unique_ptr<OpenElf> locate_binary(const Module& module, const SearchOptions& search);

// The path of the recorded file if it is at hand and is not ELF; else empty.
std::string locate_image(const Module& module, const SearchOptions& search);

// Separate debug info for the file that was at `path`, or null. `binary` is that file, if it is at hand.
std::unique_ptr<OpenElf> locate_debug_file(const std::string& path, const std::string& build_id,
                                           const elf::File* binary, const SearchOptions& search);

// The file into which `dwz` moved what several debug files share, or null.
std::unique_ptr<OpenElf> locate_shared_debug_file(const elf::File& debug, const SearchOptions& search);

// The places for a file that was at `path`: there, and in each search folder by its name and by its whole path.
std::vector<std::string> places_for(const std::string& path, const SearchOptions& search);

// A local copy of a source file from debuginfod.
std::optional<std::string> fetch_source(const std::string& build_id, const std::string& path);

bool is_regular_file(const std::string& path);
bool has_dwarf(const elf::File& file);
// A file of debug info alone has the build id of its binary, but no instructions.
bool has_code(const elf::File& file);

}  // namespace tally::symbols

// Finds files by their identity. A file is only ever returned if its build id, hash or checksum is the wanted one.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/elf/file.h"
#include "binary/symbols/file_index.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::symbols {

struct OpenElf {
  explicit OpenElf(const std::string& path) : mapping(path), elf(mapping.bytes(), path) {}

  OpenElf(std::vector<u8> bytes, const std::string& name) : in_memory(std::move(bytes)), elf(in_memory, name) {}

  std::vector<u8> in_memory;  // the content, if it is not a file on disk
  MappedFile mapping;
  elf::File elf;
};

// Null if there is no such file, or it is not ELF. If it is there and cannot be read, `problem` says why.
std::unique_ptr<OpenElf> try_open(const Location& location, std::string& problem);

// The recorded file: at its path, in the cache, a search folder or an archive, or from debuginfod. Fails if none
// matches.
std::unique_ptr<OpenElf> locate_binary(const Module& module, const SearchOptions& search);

// A path to the recorded file if that is at hand and is not ELF; else empty.
std::string locate_image(const Module& module, const SearchOptions& search);

struct DebugFile {
  std::unique_ptr<OpenElf> file;  // or null
  std::string problem;            // if there is none: why a file in the usual place was not taken
};

// A debug file or an unstripped copy of the file that was at `path`. `binary` is that file, if it is at hand.
DebugFile locate_debug_file(const std::string& path, const std::string& build_id, const elf::File* binary,
                            const SearchOptions& search);

// Whether `dwz` has moved some of this debug info into a file that several binaries share.
bool needs_shared_debug_file(const elf::File& debug);
// That file, or null.
std::unique_ptr<OpenElf> locate_shared_debug_file(const elf::File& debug, const SearchOptions& search);

// The path of a local copy of a source file from debuginfod.
std::optional<std::string> fetch_source(const std::string& build_id, const std::string& path);

bool has_dwarf(const elf::File& file);
bool has_symbol_table(const elf::File& file);

}  // namespace tally::symbols

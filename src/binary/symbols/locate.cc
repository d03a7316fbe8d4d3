#include "binary/symbols/locate.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "binary/store/cache_folder.h"

namespace tally::symbols {
namespace {

constexpr const char* kSystemDebugFolder = "/usr/lib/debug";

using Paths = std::vector<std::string>;

// Ids come from profiles, and become parts of paths and arguments.
bool is_hex_id(const std::string& id) {
  return id.size() > 2 && id.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string folder_part(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

void append(Paths& paths, const Paths& more) { paths.insert(paths.end(), more.begin(), more.end()); }

Paths build_id_places(const std::string& build_id, std::string_view suffix, const SearchOptions& search) {
  if (!is_hex_id(build_id)) return {};
  Paths paths = search.folders;
  paths.emplace_back(kSystemDebugFolder);
  for (std::string& path : paths) {
    path += fmt::format("/.build-id/{}/{}{}", build_id.substr(0, 2), build_id.substr(2), suffix);
  }
  return paths;
}

std::unique_ptr<OpenElf> try_open(const std::string& path) {
  if (!is_regular_file(path)) return nullptr;
  try {
    return std::make_unique<OpenElf>(path);
  } catch (const Error&) {
    return nullptr;  // one unreadable candidate must not hide the others
  }
}

template <typename Test>
std::unique_ptr<OpenElf> first_match(const Paths& paths, const Test& matches) {
  for (const std::string& path : paths) {
    if (auto file = try_open(path); file && matches(file->elf)) return file;
  }
  return nullptr;
}

// The client runs as a program, since loading libcurl would slow every start of tally. It prints a path in its cache.
Paths ask_debuginfod(const std::string& kind, const std::string& build_id, const std::string& source = {}) {
  const char* servers = std::getenv("DEBUGINFOD_URLS");
  if (servers == nullptr || *servers == '\0' || !is_hex_id(build_id)) return {};
  if (!find_program("debuginfod-find")) {
    static std::once_flag once;
    std::call_once(once, [] { warn("DEBUGINFOD_URLS is set but debuginfod-find is missing; install debuginfod"); });
    return {};
  }
  Paths command{"debuginfod-find", kind, build_id};
  if (!source.empty()) command.push_back(source);
  ProgramResult result = run_program(command);
  if (!result.succeeded() || !result.output.ends_with('\n')) return {};
  result.output.pop_back();
  return {result.output.substr(result.output.rfind('\n') + 1)};
}

// .gnu_debuglink and .gnu_debugaltlink: a file name, and then what identifies that file.
struct Link {
  std::string name;
  Bytes identity;
};

std::optional<Link> read_link(const elf::File& file, std::string_view section_name) {
  const elf::Section* section = file.find_section(section_name);
  if (section == nullptr) return std::nullopt;
  const Bytes content = file.content(*section);
  const size_t end = to_text(content).find('\0');
  if (end == std::string_view::npos) return std::nullopt;
  return Link{std::string(to_text(content.first(end))), content.subspan(end + 1)};
}

std::unique_ptr<OpenElf> follow_debug_link(const std::string& path, const elf::File& binary,
                                           const SearchOptions& search) {
  const std::optional<Link> link = read_link(binary, ".gnu_debuglink");
  if (!link || link->identity.size() < sizeof(u32)) return nullptr;
  const u32 checksum = ByteReader(link->identity.last(sizeof(u32)), binary.name()).read<u32>();
  Paths paths = places_for(folder_part(path) + link->name, search);
  for (const std::string& folder : {folder_part(path), folder_part(binary.name())}) {
    append(paths, {folder + link->name, folder + ".debug/" + link->name, kSystemDebugFolder + folder + link->name});
  }
  const std::string build_id = binary.build_id();
  return first_match(paths, [&](const elf::File& file) {
    if (file.bytes().size() == binary.bytes().size() && !has_dwarf(file)) return false;  // the binary itself
    if (!build_id.empty()) return file.build_id() == build_id;
    return crc32_z(0, file.bytes().data(), file.bytes().size()) == checksum;
  });
}

Paths binary_places(const Module& module, const SearchOptions& search) {
  Paths paths = places_for(module.path, search);
  append(paths, build_id_places(module.build_id, "", search));
  if (is_hex_id(module.content_hash)) paths.push_back(cached_original(module.content_hash));
  return paths;
}

[[noreturn]] void fail_to_locate(const Module& module, const SearchOptions& search) {
  const std::string wanted =
      module.build_id.empty() ? "the recorded file" : "the file with build id " + module.build_id;
  if (!locate_image(module, search).empty()) {
    fail("{} is not an ELF file; to see its code and lines here, record with the ELF file", module.path);
  }
  for (const std::string& path : places_for(module.path, search)) {
    if (!is_regular_file(path)) continue;
    fail("{} does not match the profile; record again, or give --search-dir the folder of {}", path, wanted);
  }
  fail("{} is missing; give --search-dir the folder of {}", module.path, wanted);
}

}  // namespace

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool has_code(const elf::File& file) {
  return std::ranges::none_of(file.sections(), [](const elf::Section& section) {
    return section.name == ".text" && section.header.sh_type == SHT_NOBITS;
  });
}

bool has_dwarf(const elf::File& file) {
  return std::ranges::any_of(file.sections(), [](const elf::Section& section) {
    return (section.name == ".debug_info" || section.name == ".zdebug_info") && section.header.sh_type != SHT_NOBITS;
  });
}

std::vector<std::string> places_for(const std::string& path, const SearchOptions& search) {
  Paths paths{path};
  for (const std::string& folder : search.folders) {
    append(paths, {fmt::format("{}/{}", folder, base_name(path)), fmt::format("{}/{}", folder, path)});
  }
  return paths;
}

std::unique_ptr<OpenElf> locate_binary(const Module& module, const SearchOptions& search) {
  const Paths paths = binary_places(module, search);
  // The very bytes are preferred, since a patched or instrumented copy keeps the build id.
  const auto is_identical = [&](const elf::File& file) { return content_hash(file.bytes()) == module.content_hash; };
  const auto is_same_build = [&](const elf::File& file) {
    return file.build_id() == module.build_id && has_code(file);
  };
  std::unique_ptr<OpenElf> found;
  if (!module.content_hash.empty()) found = first_match(paths, is_identical);
  if (!found && !module.build_id.empty()) found = first_match(paths, is_same_build);
  if (!found) found = first_match(ask_debuginfod("executable", module.build_id), is_same_build);
  if (!found && module.build_id.empty() && module.content_hash.empty()) found = first_match(paths, has_code);
  if (!found) fail_to_locate(module, search);
  return found;
}

std::string locate_image(const Module& module, const SearchOptions& search) {
  for (const std::string& path : binary_places(module, search)) {
    if (!is_regular_file(path) || access(path.c_str(), R_OK) != 0) continue;
    const MappedFile file(path);
    if (!elf::has_elf_magic(file.bytes()) && content_hash(file.bytes()) == module.content_hash) return path;
  }
  return "";
}

std::unique_ptr<OpenElf> locate_debug_file(const std::string& path, const std::string& build_id,
                                           const elf::File* binary, const SearchOptions& search) {
  const auto is_debug_file = [&](const elf::File& file) {
    return file.build_id() == build_id && (has_dwarf(file) || !has_code(file));
  };
  std::unique_ptr<OpenElf> found;
  if (!build_id.empty()) {
    Paths paths = build_id_places(build_id, ".debug", search);
    append(paths, places_for(path + ".debug", search));
    append(paths, places_for(path, search));
    found = first_match(paths, is_debug_file);
  }
  if (!found && binary != nullptr) found = follow_debug_link(path, *binary, search);
  if (!found) found = first_match(ask_debuginfod("debuginfo", build_id), is_debug_file);
  return found;
}

std::unique_ptr<OpenElf> locate_shared_debug_file(const elf::File& debug, const SearchOptions& search) {
  const std::optional<Link> link = read_link(debug, ".gnu_debugaltlink");
  if (!link) return nullptr;
  const std::string build_id = to_hex(link->identity);
  const auto matches = [&](const elf::File& file) { return file.build_id() == build_id; };
  Paths paths = places_for(link->name, search);
  paths.push_back(folder_part(real_path(debug.name())) + link->name);
  append(paths, build_id_places(build_id, ".debug", search));
  auto found = first_match(paths, matches);
  return found ? std::move(found) : first_match(ask_debuginfod("debuginfo", build_id), matches);
}

std::optional<std::string> fetch_source(const std::string& build_id, const std::string& path) {
  if (!path.starts_with('/')) return std::nullopt;
  const Paths fetched = ask_debuginfod("source", build_id, path);
  return fetched.empty() ? std::nullopt : std::optional(fetched[0]);
}

}  // namespace tally::symbols

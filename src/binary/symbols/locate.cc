#include "binary/symbols/locate.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <mutex>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "binary/elf/code_hash.h"
#include "binary/store/cache_folder.h"

namespace tally::symbols {
namespace {

constexpr const char* kSystemDebugFolder = "/usr/lib/debug";

// Ids come from profiles, and become parts of paths and arguments.
bool is_hex_id(const std::string& id) {
  return id.size() > 2 && id.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string folder_part(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

Locations build_id_paths(const std::string& build_id, std::string_view suffix, const SearchOptions& search) {
  Locations paths;
  if (!is_hex_id(build_id)) return paths;
  const std::string name = fmt::format("/.build-id/{}/{}{}", build_id.substr(0, 2), build_id.substr(2), suffix);
  for (const std::string& folder : search.folders) paths.emplace_back(folder + name);
  paths.emplace_back(kSystemDebugFolder + name);
  return paths;
}

// The places for a file that was at `path`: there, and in each search folder by its name and by its whole path.
Locations usual_paths(const std::string& path, const SearchOptions& search) {
  Locations paths{path};
  for (const std::string& folder : search.folders) {
    paths.emplace_back(fmt::format("{}/{}", folder, base_name(path)));
    paths.emplace_back(fmt::format("{}/{}", folder, path));
  }
  return paths;
}

Locations joined(std::initializer_list<Locations> lists) {
  Locations all;
  for (const Locations& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// Tries one list of places after another, until a file passes its test. A list is made only if it is needed.
class Search {
 public:
  using Test = std::function<bool(const elf::File&)>;

  Search& in(const std::function<Locations()>& locations, const Test& is_wanted) {
    if (found_) return *this;
    for (const Location& location : locations()) {
      found_ = try_open(location, problem_);
      if (found_ && is_wanted(found_->elf)) break;
      found_.reset();
    }
    return *this;
  }

  std::unique_ptr<OpenElf> take() { return std::move(found_); }
  // Why the first file that could not be read was passed over.
  const std::string& problem() const { return problem_; }

 private:
  std::unique_ptr<OpenElf> found_;
  std::string problem_;
};

// The client runs as a program, since loading libcurl would slow every start of tally. It prints a path in its cache.
Locations ask_debuginfod(const std::string& kind, const std::string& build_id, const std::string& source = {}) {
  const char* servers = std::getenv("DEBUGINFOD_URLS");
  if (servers == nullptr || *servers == '\0' || !is_hex_id(build_id)) return {};
  if (!find_program("debuginfod-find")) {
    static std::once_flag once;
    std::call_once(once, [] { warn("DEBUGINFOD_URLS is set but debuginfod-find is missing; install debuginfod"); });
    return {};
  }
  std::vector<std::string> command{"debuginfod-find", kind, build_id};
  if (!source.empty()) command.push_back(source);
  ProgramResult result = run_program(command);
  if (!result.succeeded() || !result.output.ends_with('\n')) return {};
  result.output.pop_back();
  return {result.output.substr(result.output.rfind('\n') + 1)};
}

// A section that refers to another file: a path, and then what identifies that file.
struct Link {
  std::string path;
  Bytes identity;
};

std::optional<Link> read_link(const elf::File& file, std::string_view section_name, size_t header_size = 0) {
  const elf::Section* section = file.find_section(section_name);
  if (section == nullptr) return std::nullopt;
  const Bytes content = file.content(*section);
  const size_t end = to_text(content).find('\0', header_size);
  if (end == std::string_view::npos) return std::nullopt;
  return Link{std::string(to_text(content.first(end).subspan(header_size))), content.subspan(end + 1)};
}

// GNU's form, or that of DWARF 5, which has a version and a flag before the path, and a length before the identity.
std::optional<Link> shared_file_link(const elf::File& file) {
  if (std::optional<Link> link = read_link(file, ".gnu_debugaltlink")) return link;
  std::optional<Link> link = read_link(file, ".debug_sup", 3);
  if (link && !link->identity.empty()) link->identity = link->identity.subspan(1);
  return link;
}

// Some build systems give every program the same build id, so a debug file must also describe the same sections.
bool has_same_layout(const elf::File& debug, const elf::File& binary) {
  return std::ranges::all_of(
      std::initializer_list<const char*>{".text", ".rodata", ".eh_frame"}, [&](const char* name) {
        const elf::Section* theirs = debug.find_section(name);
        const elf::Section* ours = binary.find_section(name);
        if (theirs == nullptr || ours == nullptr) return true;
        const Bytes content = debug.content(*theirs);
        return theirs->header.sh_addr == ours->header.sh_addr && theirs->header.sh_size == ours->header.sh_size &&
               (content.empty() || std::ranges::equal(content, binary.content(*ours)));
      });
}

Locations binary_paths(const Module& module, const SearchOptions& search) {
  Locations paths = joined({usual_paths(module.path, search), build_id_paths(module.build_id, "", search)});
  if (is_hex_id(module.content_hash)) paths.emplace_back(cached_original(module.content_hash));
  return paths;
}

// The reader of firmware images opens a path, so a member of an archive gets one, which lasts as long as the process.
std::string path_in_memory(const std::vector<u8>& content) {
  const int file = memfd_create("image", MFD_CLOEXEC);
  if (file < 0 || write(file, content.data(), content.size()) != std::ssize(content)) {
    fail_with_errno("cannot unpack an image");
  }
  return fmt::format("/proc/self/fd/{}", file);
}

[[noreturn]] void fail_to_locate(const Module& module, const std::string& problem, const SearchOptions& search) {
  const std::string wanted =
      module.build_id.empty() ? "the recorded file" : "the file with build id " + module.build_id;
  if (!locate_image(module, search).empty()) {
    fail("{} is not an ELF file; to see its code and lines here, record with the ELF file", module.path);
  }
  if (!problem.empty()) fail("{}; give --search-dir the folder of {}", problem, wanted);
  for (const Location& location : usual_paths(module.path, search)) {
    if (!is_regular_file(location.path)) continue;
    fail("{} does not match the profile; record again, or give --search-dir the folder of {}", location.path, wanted);
  }
  fail("{} is missing; give --search-dir the folder of {}", module.path, wanted);
}

}  // namespace

bool has_dwarf(const elf::File& file) {
  return std::ranges::any_of(file.sections(), [](const elf::Section& section) {
    return (section.name == ".debug_info" || section.name == ".zdebug_info") && section.header.sh_type != SHT_NOBITS;
  });
}

bool has_symbol_table(const elf::File& file) {
  return std::ranges::any_of(file.sections(),
                             [](const elf::Section& section) { return section.header.sh_type == SHT_SYMTAB; });
}

std::unique_ptr<OpenElf> try_open(const Location& location, std::string& problem) {
  try {
    if (location.archive != nullptr) {
      std::vector<u8> content = location.archive->unpack(*location.member);
      return elf::has_elf_magic(content) ? std::make_unique<OpenElf>(std::move(content), location.path) : nullptr;
    }
    if (is_regular_file(location.path)) return std::make_unique<OpenElf>(location.path);
  } catch (const Error& error) {
    if (problem.empty()) problem = error.what();
  }
  return nullptr;
}

std::unique_ptr<OpenElf> locate_binary(const Module& module, const SearchOptions& search) {
  const auto known_paths = [&] { return binary_paths(module, search); };
  const auto indexed = [&] { return FileIndex::of(search).with_build_id(module.build_id); };
  Search files;
  // The very bytes are preferred, since a stripped copy has the same build id.
  if (!module.content_hash.empty()) {
    const auto is_identical = [&](const elf::File& file) { return content_hash(file.bytes()) == module.content_hash; };
    files.in(known_paths, is_identical).in(indexed, is_identical);
  }
  if (!module.build_id.empty()) {
    const auto is_same_build = [&](const elf::File& file) {
      return file.build_id() == module.build_id && file.has_code() &&
             (module.code_hash.empty() || elf::code_hash(file) == module.code_hash);
    };
    files.in(known_paths, is_same_build).in(indexed, is_same_build);
    files.in([&] { return ask_debuginfod("executable", module.build_id); }, is_same_build);
  } else if (module.content_hash.empty()) {
    files.in(known_paths, &elf::File::has_code);
    files.in([&] { return FileIndex::of(search).named(base_name(module.path)); }, &elf::File::has_code);
  }
  std::unique_ptr<OpenElf> found = files.take();
  if (!found) fail_to_locate(module, files.problem(), search);
  return found;
}

std::string locate_image(const Module& module, const SearchOptions& search) {
  for (const Location& location :
       joined({binary_paths(module, search), FileIndex::of(search).named(base_name(module.path))})) {
    if (location.archive != nullptr) {
      if (location.member->hash != module.content_hash) continue;
      const std::vector<u8> content = location.archive->unpack(*location.member);
      if (!elf::has_elf_magic(content)) return path_in_memory(content);
    } else if (is_regular_file(location.path) && access(location.path.c_str(), R_OK) == 0) {
      const MappedFile file(location.path);
      if (!elf::has_elf_magic(file.bytes()) && content_hash(file.bytes()) == module.content_hash) return location.path;
    }
  }
  return "";
}

DebugFile locate_debug_file(const std::string& path, const std::string& build_id, const elf::File* binary,
                            const SearchOptions& search) {
  std::optional<Link> link = binary != nullptr ? read_link(*binary, ".gnu_debuglink") : std::nullopt;
  if (link && link->identity.size() < sizeof(u32)) link.reset();
  if (binary == nullptr && build_id.empty()) return {};

  Locations paths = joined({build_id_paths(build_id, ".debug", search), usual_paths(path + ".debug", search)});
  if (link) {
    paths = joined({paths, usual_paths(folder_part(path) + link->path, search)});
    for (const std::string& folder : {folder_part(path), folder_part(binary->name())}) {
      paths.insert(paths.end(),
                   {folder + link->path, folder + ".debug/" + link->path, kSystemDebugFolder + folder + link->path});
    }
  }
  std::string other_build;
  const auto is_same_build = [&](const elf::File& file) {
    if (file.build_id() != build_id || (binary != nullptr && !has_same_layout(file, *binary))) return false;
    if (!build_id.empty()) return true;
    // With no build id, an unstripped copy is known by its code, and a debug file by the checksum in the link.
    if (file.has_code()) return file.find_section(".text") != nullptr && binary->find_section(".text") != nullptr;
    return link && crc32_z(0, file.bytes().data(), file.bytes().size()) ==
                       ByteReader(link->identity.last(sizeof(u32)), binary->name()).read<u32>();
  };
  const auto has_lines = [&](const elf::File& file) { return has_dwarf(file) && is_same_build(file); };
  const auto has_lines_or_note = [&](const elf::File& file) {
    if (has_lines(file)) return true;
    if (has_dwarf(file) && other_build.empty()) other_build = file.name() + " is the debug info of another build";
    return false;
  };
  const auto has_names = [&](const elf::File& file) { return has_symbol_table(file) && is_same_build(file); };
  const auto usual = [&] { return paths; };
  const auto anywhere = [&] {
    return joined({usual_paths(path, search), FileIndex::of(search).with_build_id(build_id)});
  };

  Search files;
  const std::string problem = files.in(usual, has_lines_or_note).problem();
  files.in(anywhere, has_lines).in([&] { return ask_debuginfod("debuginfo", build_id); }, has_names);
  files.in(usual, has_names).in(anywhere, has_names);
  DebugFile result{files.take()};
  if (!result.file || !has_dwarf(result.file->elf)) result.problem = problem.empty() ? other_build : problem;
  return result;
}

bool needs_shared_debug_file(const elf::File& debug) { return shared_file_link(debug).has_value(); }

std::unique_ptr<OpenElf> locate_shared_debug_file(const elf::File& debug, const SearchOptions& search) {
  const std::optional<Link> link = shared_file_link(debug);
  if (!link) return nullptr;
  const std::string id = to_hex(link->identity);
  const auto matches = [&](const elf::File& file) {
    const std::optional<Link> own = shared_file_link(file);  // in DWARF 5, the shared file states its own identity
    return own ? own->path.empty() && to_hex(own->identity) == id : file.build_id() == id;
  };
  Locations paths = joined({usual_paths(link->path, search),
                            {folder_part(real_path(debug.name())) + link->path},
                            build_id_paths(id, ".debug", search)});
  FileIndex& index = FileIndex::of(search);
  return Search()
      .in([&] { return paths; }, matches)
      .in([&] { return joined({index.named(base_name(link->path)), index.with_build_id(id)}); }, matches)
      .in([&] { return ask_debuginfod("debuginfo", id); }, matches)
      .take();
}

std::optional<std::string> fetch_source(const std::string& build_id, const std::string& path) {
  if (!path.starts_with('/')) return std::nullopt;
  const Locations fetched = ask_debuginfod("source", build_id, path);
  return fetched.empty() ? std::nullopt : std::optional(fetched[0].path);
}

}  // namespace tally::symbols

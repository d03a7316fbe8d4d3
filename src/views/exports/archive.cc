// The views' own code finds the files: this asks for the source position of every instruction that ran, and for the
// coverage, and packs whatever that opened. Source text is packed only for files in which something ran. For the others
// the archive holds the number of lines, which is all that coverage needs.
#include "views/exports/archive.h"

#include <array>
#include <set>
#include <unordered_set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "binary/symbols/archive.h"
#include "binary/symbols/source_files.h"
#include "profile/analysis/counts.h"
#include "profile/format/binary.h"
#include "views/coverage/coverage.h"

namespace tally::exports {
namespace {

using symbols::ArchiveMember;
using symbols::SourceFile;

enum Content : u8 { kBinary, kDebugInfo, kSource };
constexpr std::array kContentNames{"binary", "debug info", "source"};

std::unordered_set<const SourceFile*> sources_that_ran(const Module& module, const symbols::DebugInfo& debug_info) {
  std::unordered_set<const SourceFile*> sources;
  if (debug_info.empty()) return sources;
  for (const InstructionCount& instruction : instruction_counts(module)) {
    for (const symbols::SourceFrame& frame : debug_info.frames_at(instruction.address)) sources.insert(frame.at.source);
  }
  return sources;
}

class Packer {
 public:
  Packer(const Profile& profile, const symbols::SearchOptions& search, bool with_source, OutputFile& out)
      : profile_(profile), binaries_(profile, search), with_source_(with_source), writer_(out) {}

  u64 pack() {
    writer_.add({.kind = ArchiveMember::Kind::profile}, encode_profile(profile_));
    coverage::measure(profile_, binaries_, std::vector<bool>(profile_.modules.size(), true), line_counts_);
    for (ModuleId id = 0; id < profile_.modules.size(); id++) {
      if (!profile_.modules[id].functions.empty()) pack_module(id);
    }
    for (const std::string& advice : binaries_.advice()) tell_user(advice);
    for (const std::string& advice : texts_.advice()) tell_user(advice);
    return writer_.finish();
  }

  size_t count(Content content) const { return counts_[content]; }

 private:
  void add(Content content, const ArchiveMember& member, Bytes bytes) {
    writer_.add(member, bytes);
    if (bytes.empty() || !listed_.emplace(member.path, bytes.size()).second) return;
    counts_[content]++;
    tell_user(fmt::format("packed {:10} {:>10}  {}", kContentNames[content], human_size(bytes.size()), member.path));
  }

  void add_elf(Content content, const std::string& path, const elf::File& file) {
    add(content, {.path = path, .build_id = file.build_id()}, file.bytes());
  }

  void pack_module(ModuleId id) {
    const Module& module = profile_.modules[id];
    const std::string image = symbols::has_file(module) ? symbols::locate_image(module, binaries_.search()) : "";
    if (!image.empty()) return add(kBinary, {.path = module.path}, MappedFile(image).bytes());

    const symbols::DebugInfo& debug_info = binaries_.debug_info(id);
    const std::unordered_set<const SourceFile*> ran = sources_that_ran(module, debug_info);
    if (const symbols::Binary* binary = binaries_.find(id)) {
      add_elf(kBinary, module.path, binary->elf());
      if (&binary->debug_elf() != &binary->elf()) add_elf(kDebugInfo, binary->debug_elf().name(), binary->debug_elf());
    }
    add_sources(module, debug_info, ran);
    for (const elf::File* file : debug_info.further_files()) add_elf(kDebugInfo, file->name(), *file);
  }

  void add_sources(const Module& module, const symbols::DebugInfo& debug_info,
                   const std::unordered_set<const SourceFile*>& ran) {
    std::map<std::string_view, ArchiveMember> members;
    std::map<std::string_view, const symbols::SourceText*> texts;
    // Checking a text can make the debug info name more files, so this loop goes by index.
    for (size_t i = 0; i < debug_info.sources().size(); i++) {  // NOLINT(modernize-loop-convert)
      const SourceFile& file = debug_info.sources()[i];
      ArchiveMember& member = members[file.stated_path];
      member.path = file.path;
      member.line_count = std::max(member.line_count, line_counts_.read(&file).line_count);
      member.is_newer |= line_counts_.is_newer(file);
      if (!with_source_ || !ran.contains(&file) || texts_.read(&file).lines.empty()) continue;
      texts[file.stated_path] = &texts_.read(&file);
      member.line_count = texts_.read(&file).line_count;
    }
    for (auto& [stated_path, member] : members) {
      member.kind = ArchiveMember::Kind::source;
      member.module = symbols::module_key(module);
      member.stated_path = stated_path;
      add(kSource, member, texts.contains(stated_path) ? to_bytes(texts[stated_path]->content) : Bytes());
    }
  }

  const Profile& profile_;
  symbols::Binaries binaries_;
  bool with_source_;
  symbols::ArchiveWriter writer_;
  symbols::SourceFiles texts_;
  symbols::SourceFiles line_counts_{symbols::SourceFiles::Need::line_counts};
  std::set<std::pair<std::string, size_t>> listed_;
  std::array<size_t, kContentNames.size()> counts_{};
};

std::string counted(size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", with_separators(count), count == 1 ? one : many);
}

}  // namespace

void write_archive(const Profile& profile, const symbols::SearchOptions& search, bool with_source, OutputFile& out) {
  Packer packer(profile, search, with_source, out);
  const u64 size = packer.pack();
  tell_user(fmt::format("{} ({}) holds the profile, {}, {} and {}", out.path() == "-" ? "the archive" : out.path(),
                        human_size(size), counted(packer.count(kBinary), "binary", "binaries"),
                        counted(packer.count(kDebugInfo), "debug file", "debug files"),
                        packer.count(kSource) == 0 ? "no source text"
                                                   : counted(packer.count(kSource), "source file", "source files") +
                                                         "; --no-source leaves source out"));
}

}  // namespace tally::exports

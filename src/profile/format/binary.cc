#include "profile/format/binary.h"

#include <algorithm>

#include "base/support/parallel_rows.h"
#include "profile/format/code_sections.h"
#include "profile/format/named_sections.h"
#include "profile/format/stack_sections.h"
#include "profile/model/query.h"
#include "profile/model/recordings.h"
#include "profile/model/rows.h"

namespace tally {

using namespace format;

namespace {

// All but the counts of region parts. The result is not normalized.
Profile read_sections(const Container& file) {
  Profile profile;
  read_named_sections(file, profile);
  read_code(file, profile);
  const StackParts parts(profile);
  const std::vector<Container::Section> stacks = file.all(SectionKind::stacks);
  if (stacks.size() != parts.size()) fail_damaged(file.name());
  parallel_for(parts.size(), [&](size_t part) { parts.read(file, stacks[part], part, profile); });
  for (Thread& thread : profile.threads) link_parents(thread, file.name());
  return profile;
}

}  // namespace

std::vector<u8> encode_profile(const Profile& profile) {
  const StackParts parts(profile);
  StringPoolWriter strings;
  std::vector<PackedSection> sections;
  std::vector<PackedSection> code;
  std::vector<PackedSection> stacks(parts.size());
  parallel_for_rows(row_count(profile), 2 + parts.size(), [&](size_t task) {
    if (task == 0) code = pack_code(profile);
    if (task == 1) sections = pack_named_sections(profile, strings);
    if (task >= 2) stacks[task - 2] = parts.pack(profile, task - 2);
  });
  move_rows(sections, code);
  std::ranges::sort(sections, {}, &PackedSection::kind);
  const auto place = std::ranges::lower_bound(sections, SectionKind::stacks, {}, &PackedSection::kind);
  sections.insert(place, std::make_move_iterator(stacks.begin()), std::make_move_iterator(stacks.end()));
  for (const RegionPart& part : profile.region_parts) {
    sections.push_back({.kind = SectionKind::region_part, .bytes = encode_profile(part.counts)});
  }
  return encode_container(sections, strings.copied_text());
}

void write_profile(const Profile& profile, OutputFile& out) { out.write(encode_profile(profile)); }

bool is_binary_profile(Bytes bytes) {
  return !bytes.empty() && kMagic.starts_with(to_text(bytes).substr(0, kMagic.size()));
}

Profile decode_profile(Bytes bytes, const std::string& name) {
  const Container file(bytes, name);
  Profile profile = read_sections(file);
  const std::vector<Container::Section> parts = file.all(SectionKind::region_part);
  if (parts.size() != profile.region_parts.size()) fail_damaged(name);
  for (size_t i = 0; i < parts.size(); i++) profile.region_parts[i].counts = read_sections({parts[i].stored, name});
  if (file.version() == 1) mark_old_stacks(profile);
  normalize_read_profile(profile, name);
  return profile;
}

}  // namespace tally

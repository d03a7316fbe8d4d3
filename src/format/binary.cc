#include "format/binary.h"

#include <algorithm>

#include "format/sections.h"
#include "format/stack_sections.h"
#include "profile/normalize.h"
#include "profile/query.h"
#include "support/error.h"
#include "support/parallel_rows.h"

namespace tally {

using namespace format;

std::vector<u8> encode_profile(const Profile& profile) {
  const StackPieces pieces(profile);
  StringPoolWriter strings;
  std::vector<PackedSection> named;
  std::vector<PackedSection> sections(2 + pieces.size());
  parallel_for_rows(row_count(profile), sections.size() + 1, [&](size_t task) {
    if (task == sections.size()) {
      named = pack_named_sections(profile, strings);
    } else {
      sections[task] = task == 0   ? pack_flow(profile)
                       : task == 1 ? pack_blocks(profile)
                                   : pieces.pack(profile, task - 2);
    }
  });
  std::ranges::move(named, std::back_inserter(sections));
  std::ranges::stable_sort(sections, {}, &PackedSection::kind);
  return encode_container(sections, strings.copied_text());
}

void write_profile(const Profile& profile, OutputFile& out) { out.write(encode_profile(profile)); }

bool is_binary_profile(Bytes bytes) {
  return !bytes.empty() && kMagic.starts_with(to_text(bytes).substr(0, kMagic.size()));
}

Profile decode_profile(Bytes bytes, const std::string& name) {
  const Container file(bytes, name);
  Profile profile;
  read_named_sections(file, profile);
  const StackPieces pieces(profile);
  const std::vector<Container::Section> stacks = file.all(SectionKind::stacks);
  if (stacks.size() != pieces.size()) fail_damaged(name);
  parallel_for_rows(row_count(profile), 1 + pieces.size(), [&](size_t task) {
    if (task > 0) return pieces.read(file, stacks[task - 1], task - 1, profile);
    read_blocks(file, profile);
    read_flow(file, profile);
  });
  for (Thread& thread : profile.threads) link_parents(thread, name);
  try {
    normalize(profile);
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
  return profile;
}

}  // namespace tally

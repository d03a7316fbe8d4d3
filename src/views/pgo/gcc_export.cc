// GCC's AutoFDO file, version 2. It is three sections of 32-bit and 64-bit numbers: the names, the functions, and
// an empty list of modules. Unlike the strings of other gcov files, names are not padded.
#include <algorithm>

#include "base/support/error.h"
#include "views/pgo/exports.h"
#include "views/pgo/sample_tree.h"

namespace tally::pgo {
namespace {

constexpr u32 kMagic = 0x67636461;
constexpr u32 kVersion = 2;
constexpr u32 kNamesTag = 0xaa000000;
constexpr u32 kFunctionsTag = 0xac000000;
constexpr u32 kModulesTag = 0xae000000;
constexpr u32 kIndirectCallHistogram = 7;

class AutoFdoWriter {
 public:
  explicit AutoFdoWriter(const SampleTree& tree) {
    name_index("");
    functions_.write<u32>(tree.functions.size());
    for (const auto& [name, function] : tree.functions) {
      functions_.write<u64>(function.entries);
      write_instance(name, function);
    }
  }

  std::vector<u8> file() const {
    ByteWriter out;
    for (const u32 word : {kMagic, kVersion, 0U, kNamesTag, static_cast<u32>(sizeof(u32) + names_.size())})
      out.write(word);
    out.write<u32>(indices_.size());
    out.append(names_.bytes());
    out.write(kFunctionsTag);
    out.write<u32>(functions_.size());
    out.append(functions_.bytes());
    for (const u32 word : {kModulesTag, 0U, 0U}) out.write(word);
    return out.release();
  }

 private:
  // GCC cuts each name at its first dot, and must not then meet one function twice.
  u32 name_index(const std::string& name) {
    std::string whole = name;
    std::ranges::replace(whole, '.', '_');
    const auto [entry, is_new] = indices_.try_emplace(name, indices_.size());
    if (is_new) {
      names_.write<u32>(whole.size() + 1);
      names_.c_string(whole);
    }
    return entry->second;
  }

  void write_position(Position position) { functions_.write<u32>(position.line_offset << 16 | position.discriminator); }

  void write_instance(const std::string& name, const Instance& instance) {
    functions_.write<u32>(name_index(name));
    functions_.write<u32>(instance.body.size());
    functions_.write<u32>(instance.inlined.size());
    for (const auto& [position, counts] : instance.body) {
      write_position(position);
      functions_.write<u32>(counts.callees.size());
      functions_.write<u64>(counts.count);
      for (const auto& [callee, count] : counts.callees) {
        functions_.write(kIndirectCallHistogram);
        functions_.write<u64>(name_index(callee));
        functions_.write<u64>(count);
      }
    }
    for (const auto& [call, callee] : instance.inlined) {
      write_position(call.first);
      write_instance(call.second, callee);
    }
  }

  std::map<std::string, u32> indices_;
  ByteWriter names_;
  ByteWriter functions_;
};

}  // namespace

void export_gcc(const Profile& profile, const ExportOptions& options, OutputFile& output) {
  const ExportedModules modules(profile, options);
  const SampleTree tree = build_sample_tree(modules, Compiler::gcc);
  output.write(AutoFdoWriter(tree).file());
  modules.tell_share(tree.attributed, "source lines");
  tell_user(fmt::format("next: gcc -O2 -g -fauto-profile={} ...", output_word(output)));
}

}  // namespace tally::pgo

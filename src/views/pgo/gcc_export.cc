// GCC's AutoFDO file: sections of 32-bit and 64-bit numbers with the names, the functions, and an empty list of
// modules. Unlike the strings of other gcov files, names are not padded.
//
// GCC 16 reads version 3, and earlier releases version 2. Version 3 starts with a summary of the counts, from which GCC
// takes its threshold for hot code. It also has a source file for each name and a time of first use for each function;
// both may be unknown.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "base/support/error.h"
#include "base/support/process.h"
#include "views/pgo/exports.h"
#include "views/pgo/sample_profiles.h"

namespace tally::pgo {
namespace {

constexpr u32 kMagic = 0x67636461;
constexpr int kFirstGccWithVersion3 = 16;
constexpr u32 kSummaryTag = 0xa8000000;
constexpr u32 kNamesTag = 0xaa000000;
constexpr u32 kFunctionsTag = 0xac000000;
constexpr u32 kModulesTag = 0xae000000;
constexpr u32 kIndirectCallHistogram = 7;
constexpr u32 kUnknownFile = ~u32{0};

// In millionths of the total count. GCC expects exactly 16.
constexpr std::array<u32, 16> kCutoffs{10'000,  100'000, 200'000, 300'000, 400'000, 500'000, 600'000, 700'000,
                                       800'000, 900'000, 950'000, 990'000, 999'000, 999'900, 999'990, 999'999};

class AutoFdoWriter {
 public:
  AutoFdoWriter(const SampleTree& tree, u32 version) : tree_(tree), version_(version) {
    name_index("");
    functions_.write<u32>(tree.functions.size());
    for (const auto& [name, function] : tree.functions) {
      functions_.write<u64>(function.entries);
      if (version_ >= 3) functions_.write<u64>(0);  // the time of first use
      write_instance(name, function);
    }
  }

  std::vector<u8> file() const {
    ByteWriter out;
    for (const u32 word : {kMagic, version_, 0U}) out.write(word);
    if (version_ >= 3) write_summary(out);
    out.write(kNamesTag);
    out.write<u32>(names_.size());         // GCC ignores the length of each section
    if (version_ >= 3) out.write<u32>(0);  // the number of source files
    out.write<u32>(indices_.size());
    out.append(names_.bytes());
    out.write(kFunctionsTag);
    out.write<u32>(functions_.size());
    out.append(functions_.bytes());
    for (const u32 word : {kModulesTag, 0U, 0U}) out.write(word);
    return out.release();
  }

 private:
  // For each cutoff, the least of the largest counts that together reach that share, and how many those are.
  void write_summary(ByteWriter& out) const {
    std::vector<u64> counts = counts_;
    std::ranges::sort(counts, std::greater());
    const u64 total = std::accumulate(counts.begin(), counts.end(), u64{0});
    u64 most_entries = 0;
    for (const auto& [name, function] : tree_.functions) most_entries = std::max(most_entries, function.entries);
    out.write(kSummaryTag);
    for (const u64 number : {total, counts.empty() ? 0 : counts[0], most_entries, counts.size(), tree_.functions.size(),
                             kCutoffs.size()}) {
      out.write(number);
    }
    u64 taken = 0;
    u64 sum = 0;
    for (const u32 cutoff : kCutoffs) {
      while (taken < counts.size() && static_cast<double>(sum) < static_cast<double>(total) * cutoff / 1e6)
        sum += counts[taken++];
      out.write(cutoff);
      out.write(taken == 0 ? 0 : counts[taken - 1]);
      out.write(taken);
    }
  }

  // GCC cuts each name at its first dot, and fails if two functions then have one name. So dots are replaced.
  u32 name_index(const std::string& name) {
    std::string whole = name;
    std::ranges::replace(whole, '.', '_');
    const auto [entry, is_new] = indices_.try_emplace(name, indices_.size());
    if (is_new) {
      names_.write<u32>(whole.size() + 1);
      names_.c_string(whole);
      if (version_ >= 3) names_.write(kUnknownFile);
    }
    return entry->second;
  }

  void write_position(Position position) { functions_.write<u32>(position.offset << 16 | position.discriminator); }

  void write_instance(const std::string& name, const Instance& instance) {
    functions_.write<u32>(name_index(name));
    functions_.write<u32>(instance.body.size());
    functions_.write<u32>(instance.inlined.size());
    for (const auto& [position, counts] : instance.body) {
      write_position(position);
      functions_.write<u32>(counts.callees.size());
      functions_.write<u64>(counts.count);
      counts_.push_back(counts.count);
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

  const SampleTree& tree_;
  u32 version_;
  std::vector<u64> counts_;
  std::map<std::string, u32> indices_;
  ByteWriter names_;
  ByteWriter functions_;
};

// The release of GCC that compiled most of what ran, or else that of the installed one. The producer is a text such as
// "GNU C17 12.2.0 -O2".
int gcc_version_for(const ExportedModules& modules) {
  std::map<int, u64> instructions_by_version;
  for (const ExportedModule& exported : modules.all()) {
    for (const auto& [function, instructions] : exported.instructions_by_function()) {
      const std::string producer(exported.binary->debug_info().producer_at(function->address));
      int version = 0;
      if (!producer.starts_with("GNU AS") && std::sscanf(producer.c_str(), "GNU %*s %3d.", &version) == 1) {
        instructions_by_version[version] += instructions;
      }
    }
  }
  if (instructions_by_version.empty()) {
    return find_program("gcc") ? std::atoi(run_program({"gcc", "-dumpversion"}).output.c_str()) : 0;
  }
  return std::ranges::max_element(instructions_by_version, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

std::vector<u8> gcc_profile(const SampleTree& tree, int gcc_version) {
  return AutoFdoWriter(tree, gcc_version >= kFirstGccWithVersion3 ? 3 : 2).file();
}

void export_gcc(const Profile& profile, const ExportOptions& options, OutputFile& output) {
  const ExportedModules modules(profile, options);
  const SampleTree tree = samples_by_line(modules, Compiler::gcc);
  const int version = gcc_version_for(modules);
  output.write(gcc_profile(tree, version));
  modules.tell_share(tree.attributed, "source lines");
  tell_user(version >= kFirstGccWithVersion3 ? "the file is AutoFDO version 3, for GCC 16 and later"
                                             : "the file is AutoFDO version 2, for GCC 15 and earlier");
  tell_user(fmt::format("next: gcc -O2 -g -fauto-profile={} ...", output_word(output)));
}

}  // namespace tally::pgo

// The programs and libraries that an export covers, and the messages that every export prints about them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "binary/symbols/binary.h"
#include "views/pgo/exports.h"

namespace tally::pgo {

struct ExportedModule {
  ModuleId id = kNoModule;
  const Module* module = nullptr;
  const symbols::Binary* binary = nullptr;  // the same build that was recorded
  u64 instructions = 0;

  // From separate debug info if the recorded file was stripped. Empty if there is none.
  std::string_view symbol_of(const Function& function) const;

  // The functions that ran, by address.
  std::map<const Function*, u64> instructions_by_function() const;
};

class ExportedModules {
 public:
  // Fails if no module fits, or if the file of one is missing or is another build.
  ExportedModules(const Profile& profile, const ExportOptions& options);
  // Those whose paths are in the set.
  ExportedModules(const Profile& profile, const std::set<std::string>& paths);

  const Profile& profile() const { return profile_; }
  const std::vector<ExportedModule>& all() const { return modules_; }
  // For the formats that describe a single file. Fails if there are several.
  const ExportedModule& only() const;
  std::string name() const;

  // Says how much of the run the export carries, and warns if its counts are not exact.
  void tell_share(u64 attributed, std::string_view to_what) const;

 private:
  const Profile& profile_;
  symbols::Binaries binaries_;
  std::vector<ExportedModule> modules_;
};

// Whether a name can stand in a text file whose fields are split at white space, and whose comments start with #.
bool is_one_word(std::string_view name);

inline bool is_stripped(const elf::File& file) { return file.symbols(SHT_SYMTAB).empty(); }
inline bool is_stub(std::string_view symbol) { return symbol.ends_with("@plt"); }

// The output's path, for a command that is shown to the user.
std::string output_word(const OutputFile& output);

}  // namespace tally::pgo

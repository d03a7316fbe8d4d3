// A sample tree whose positions are source lines.
//
// The instructions of one line may lie in several blocks, which discriminators tell apart. A position's count is the
// greatest count of its instructions. Where the compiler has marked copies of the code, as in an unrolled loop, it is
// the sum over the copies.
#include <algorithm>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"
#include "views/pgo/sample_tree.h"

namespace tally::pgo {
namespace {

constexpr u32 kPositionMask = 0xffff;

// LLVM packs several numbers into a discriminator. Each takes 1 bit if it is zero, else 7 or 14 bits.
u32 take_packed_number(u32& packed) {
  const u32 bits = packed >> 1;
  if ((packed & 1) != 0) {
    packed = bits;
    return 0;
  }
  const bool is_long = (bits & 0x20) != 0;
  packed >>= is_long ? 14 : 7;
  return (is_long ? (bits >> 1) & 0xfe0 : 0) | (bits & 0x1f);
}

struct Place {
  Position position;
  u32 factor = 1;  // iterations of the source's loop in one iteration of this unrolled or vectorised code
  u32 copy = 0;
};

// How many of the instructions that ran lack each kind of debug info.
struct MissingInfo {
  u64 no_debug_info = 0;
  u64 no_declaration = 0;
  u64 other_compiler = 0;
  bool has_discriminators = false;
};

class ModuleReader {
 public:
  ModuleReader(const Profile& profile, const ExportedModule& exported, Compiler consumer, SampleTree& tree)
      : profile_(profile),
        exported_(exported),
        module_(*exported.module),
        debug_(exported.binary->debug_info()),
        consumer_(consumer),
        tree_(tree) {}

  MissingInfo read() {
    for (const InstructionCount& instruction : instruction_counts(module_)) add(instruction.address, instruction.count);
    // The compiler guesses the count of a line that has no record. So in a function that ran, other lines get a zero.
    debug_.for_each_line([&](const symbols::LineRange& range) {
      const Function* function = function_at(module_, range.address);
      const bool is_inside = function != nullptr && range.address - function->address < function->size;
      if (is_inside && names_.contains(function)) add(range.address, 0);
    });
    for (const auto& [function, facts] : names_) {
      const auto found = tree_.functions.find(facts.name);
      if (found != tree_.functions.end() && !is_split_off(exported_.symbol_of(*function))) {
        found->second.entries += function->calls;
      }
    }
    for (const Edge& edge : module_.edges) add_callee(edge);
    return missing_;
  }

 private:
  struct FunctionFacts {
    std::string name;
    bool is_by_consumer = false;  // another compiler's discriminators mean something else
  };

  // GCC knows an inlined local function by its plain name, which may hold spaces. LLVM's format allows none.
  bool can_name(std::string_view name) const { return consumer_ == Compiler::gcc ? !name.empty() : is_one_word(name); }

  const FunctionFacts& facts_of(const Function& function, u64 address, const symbols::SourceFunction& source) {
    const auto [entry, is_new] = names_.try_emplace(&function);
    if (is_new) {
      // Debug info knows which of several aliases was defined, but GCC leaves out the mangled names of local functions.
      const std::string_view symbol = exported_.symbol_of(function);
      const bool lacks_mangling = symbol.starts_with("_Z") && !source.linkage_name.starts_with("_Z");
      entry->second = {origin_name(lacks_mangling ? symbol : source.linkage_name),
                       compiler_of(debug_.producer_at(address)) == consumer_};
    }
    return entry->second;
  }

  Place place_of(const symbols::SourceFrame& frame, const FunctionFacts& facts) {
    Place place{{(frame.at.line - frame.function->line) & kPositionMask}};
    u32 discriminator = frame.at.discriminator;
    if (!facts.is_by_consumer || discriminator == 0) return place;
    missing_.has_discriminators = true;
    if (consumer_ == Compiler::gcc) {
      // GCC 16 packs 8, 7 and 11 bits. The discriminators of earlier versions are small enough for the first field.
      place.position.discriminator = discriminator & 0xff;
      place.factor = std::max(discriminator >> 8 & 0x7f, 1U);
      place.copy = discriminator >> 15;
    } else if ((discriminator & 7) != 7) {  // which marks a pseudo probe
      place.position.discriminator = take_packed_number(discriminator);
      place.factor = std::max(take_packed_number(discriminator), 1U);
    }
    return place;
  }

  // Adds an instruction that ran `count` times. Returns the counts of its position, if it has one.
  PositionCounts* add(u64 address, u64 count) {
    const Function* function = function_at(module_, address);
    const std::vector<symbols::SourceFrame> frames = debug_.frames_at(address);
    if (function == nullptr || frames.empty() || frames.back().function->linkage_name.empty()) {
      if (function == nullptr || !is_stub(function->symbol)) missing_.no_debug_info += count;
      return nullptr;
    }
    if (std::ranges::any_of(frames, [](const auto& frame) { return frame.function->line == 0; })) {
      missing_.no_declaration += count;
      return nullptr;
    }
    const FunctionFacts& facts = facts_of(*function, address, *frames.back().function);
    if (!facts.is_by_consumer) missing_.other_compiler += count;
    if (!can_name(facts.name) || !std::ranges::all_of(frames, [&](const symbols::SourceFrame& frame) {
          return frame.at.line != 0 && can_name(frame.function->linkage_name);
        })) {
      return nullptr;
    }

    tree_.attributed += count;
    Instance* instance = &tree_.functions[facts.name];
    instance->total += count;
    for (size_t level = frames.size() - 1; level > 0; --level) {
      const std::string callee = origin_name(frames[level - 1].function->linkage_name);
      instance = &instance->inlined[{place_of(frames[level], facts).position, callee}];
      instance->total += count;
    }
    const Place place = place_of(frames[0], facts);
    PositionCounts& counts = instance->body[place.position];
    u64& of_copy = greatest_of_copy_[{&counts, place.copy}];
    counts.count += std::max(of_copy, count * place.factor) - of_copy;
    of_copy = std::max(of_copy, count * place.factor);
    return &counts;
  }

  void add_callee(const Edge& edge) {
    // GCC takes every position that lists callees for an indirect call.
    if (consumer_ == Compiler::gcc && !edge.indirect) return;
    const std::optional<Callee> callee = callee_of(profile_, exported_, edge);
    if (!callee || !can_name(callee->symbol)) return;
    const auto known = names_.find(callee->function);
    const bool is_known = known != names_.end() && can_name(known->second.name);
    const std::string name = is_known ? known->second.name : origin_name(callee->symbol);
    if (PositionCounts* counts = add(edge.from, 0)) counts->callees[name] += edge.count;
  }

  const Profile& profile_;
  const ExportedModule& exported_;
  const Module& module_;
  const symbols::DebugInfo& debug_;
  Compiler consumer_;
  SampleTree& tree_;
  std::map<const Function*, FunctionFacts> names_;  // of the functions that ran and have debug info
  std::map<std::pair<const PositionCounts*, u32>, u64> greatest_of_copy_;
  MissingInfo missing_;
};

void warn_of_missing_flags(const ExportedModule& exported, Compiler consumer, const MissingInfo& missing) {
  const std::string& path = exported.module->path;
  const auto matters = [&](u64 instructions) { return instructions > exported.instructions / 10; };
  const auto share = [&](u64 instructions) { return share_text(instructions, exported.instructions); };
  if (matters(missing.no_debug_info)) {
    warn("{} of the instructions run in {} have no debug info; build all of it with -g", share(missing.no_debug_info),
         path);
  }
  if (matters(missing.no_declaration)) {
    warn("{} of the instructions run in {} are in functions with no declared line; build with {}",
         share(missing.no_declaration), path, consumer == Compiler::gcc ? "-g" : "-g -fdebug-info-for-profiling");
  }
  if (matters(missing.other_compiler)) {
    warn(
        "{} of the instructions run in {} were not compiled by {}, so the blocks of one line share a count; "
        "record a build by the compiler that reads the profile",
        share(missing.other_compiler), path, consumer == Compiler::gcc ? "GCC" : "clang");
  } else if (consumer == Compiler::clang && !missing.has_discriminators) {
    warn(
        "{} has no discriminators, so the blocks of one line share a count; build it with -fdebug-info-for-profiling "
        "and record again",
        path);
  }
}

}  // namespace

SampleTree samples_by_line(const ExportedModules& modules, Compiler consumer) {
  SampleTree tree;
  std::vector<MissingInfo> missing;
  for (const ExportedModule& exported : modules.all()) {
    missing.push_back(ModuleReader(modules.profile(), exported, consumer, tree).read());
  }
  if (tree.attributed == 0) {
    fail("{} has no debug info for the code that ran; build it with {} and record again, or use --search-dir",
         modules.name(), consumer == Compiler::gcc ? "-g" : "-g -fdebug-info-for-profiling");
  }
  for (size_t i = 0; i < missing.size(); ++i) warn_of_missing_flags(modules.all()[i], consumer, missing[i]);
  return tree;
}

}  // namespace tally::pgo

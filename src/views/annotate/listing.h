// One function's code, joined with its counts and its source lines. `annotate` and `html` both show it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "binary/disasm/disassembler.h"
#include "binary/symbols/binary.h"
#include "profile/model/profile.h"
#include "views/source/line_costs.h"

namespace tally::annotate {

constexpr u32 kNoBlock = ~u32{0};

// Where a jump or call goes.
struct Destination {
  ModuleId module = kNoModule;
  u64 address = 0;
  u64 count = 0;
  u32 block = kNoBlock;  // for a jump within the function
  std::string name;      // otherwise
};

struct Row {
  disasm::Instruction instruction;
  bool is_data = false;
  u32 block = kNoBlock;  // data and padding are in none
  u64 count = 0;
  std::vector<u64> values;          // for each of Listing::metrics
  source::InclusiveSum with_calls;  // for a call, with stacks: itself and all that it ran, in Listing::call_metric
  u64 taken = 0;
  u64 went_on = 0;                           // to the next instruction
  std::vector<Destination> destinations;     // the most frequent first
  std::string reference;                     // the name of what a memory operand refers to
  std::vector<symbols::SourceFrame> frames;  // outermost first
};

struct Successor {
  u32 block = 0;
  u64 count = 0;
};

// Rows [first, end), which all have one count.
struct BasicBlock {
  u32 first = 0;
  u32 end = 0;
  u64 count = 0;
  std::vector<Successor> successors;
  u32 loop_depth = 0;
  bool is_loop_header = false;
};

// What the function itself did in a metric other than instructions and calls.
struct MetricTotal {
  Metric metric;
  u64 total = 0;
};

struct Listing {
  ModuleId module = kNoModule;
  Function function;
  const symbols::Binary* binary = nullptr;
  disasm::Disassembler* disassembler = nullptr;
  u64 size = 0;                  // in bytes
  bool has_stated_size = false;  // without one, only what ran is listed
  u64 instructions = 0;          // run
  bool has_counts = false;       // for each instruction; not with no profile, and not after --thread
  // The metrics in which the function has anything: those that are known for each instruction, and the others.
  std::vector<MetricTotal> metrics;
  std::vector<MetricTotal> function_metrics;
  std::optional<size_t> chosen_metric;  // in `metrics`
  // With stacks, what each line caused in this function. The metric is the chosen one if single instructions have it,
  // and else instructions.
  source::FunctionLineCosts* line_costs = nullptr;
  std::string call_metric;
  std::vector<Row> rows;
  std::vector<BasicBlock> blocks;

  // The instruction that starts at `address`, or null.
  const Row* row_at(u64 address) const;
};

// The listings point into this and into `binaries`, so both must outlive them.
class Lister {
 public:
  // `functions` are those that will be listed, if that is known. It saves reading the debug info of all others.
  Lister(const Profile& profile, symbols::Binaries& binaries, disasm::Syntax syntax, std::string metric,
         std::set<Frame> functions = {})
      : profile_(profile),
        binaries_(binaries),
        syntax_(syntax),
        metric_(std::move(metric)),
        functions_(std::move(functions)),
        positions_(profile, binaries) {}

  // Fails if the module's file is missing or does not match.
  Listing list(ModuleId module, const Function& function);

 private:
  disasm::Disassembler& disassembler_for(ModuleId module);
  std::string name_of_code(ModuleId module, u64 address);
  void name_operands(Listing& listing);
  void add_metrics(Listing& listing);
  void add_call_costs(Listing& listing);

  const Profile& profile_;
  symbols::Binaries& binaries_;
  disasm::Syntax syntax_;
  std::string metric_;
  std::set<Frame> functions_;
  source::Positions positions_;
  std::optional<source::FunctionLineCosts> line_costs_;
  std::map<std::pair<ModuleId, std::string>, std::vector<Series::Row>> values_;  // by module and metric
  std::map<ModuleId, std::unique_ptr<disasm::Disassembler>> disassemblers_;
};

// What to say beside an instruction: "B4, taken 12.5%", or "malloc@plt", or "3 targets".
std::string remark_on(const Row& row);

// "1,200", or "~1,200" if it is not exact.
std::string inclusive_text(source::InclusiveSum sum);

// "B4", or the name.
std::string label_of(const Destination& destination);

}  // namespace tally::annotate

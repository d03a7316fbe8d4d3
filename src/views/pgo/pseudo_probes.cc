// LLVM has a decoder for these sections, but it does not check its bounds, and it confuses functions of one name.
#include "views/pgo/pseudo_probes.h"

#include <llvm/Support/MD5.h>

#include <map>
#include <unordered_map>

namespace tally::pgo {
namespace {

constexpr std::string_view kProbes = ".pseudo_probe";
constexpr std::string_view kDescriptions = ".pseudo_probe_desc";
constexpr int kMaxInlineDepth = 1024;

// The byte after a probe's number.
constexpr u8 kKindMask = 0x0f;  // 0 is a block, and the others are calls
constexpr u8 kIsBase = 0x20;    // no probe: it names the symbol from which the next address counts
constexpr u8 kHasDiscriminator = 0x40;
constexpr u8 kIsRelative = 0x80;

// The sections know a function by its GUID, which is part of the MD5 of its name.
class ProbeReader {
 public:
  explicit ProbeReader(const elf::File& file) : in_(file.content(*file.find_section(kProbes)), kProbes) {
    for (ByteReader in(file.content(*file.find_section(kDescriptions)), kDescriptions); !in.at_end();) {
      const auto guid = in.read<u64>();
      const auto checksum = in.read<u64>();
      descriptions_.try_emplace(guid, ProbedFunction{to_text(in.take(in.uleb())), checksum});
    }
    for (const elf::Symbol& symbol : file.symbols(SHT_SYMTAB)) {
      if (symbol.type == STT_FUNC && symbol.section != SHN_UNDEF) {
        symbols_[llvm::MD5Hash(symbol.name)].push_back(symbol.address);
      }
    }
  }

  std::vector<ProbedFunction> read() {
    std::vector<ProbedFunction> functions;
    while (!in_.at_end()) functions.push_back(read_function(0));
    return functions;
  }

 private:
  ProbedFunction read_function(int depth) {
    if (depth > kMaxInlineDepth) fail_damaged(kProbes);
    const u32 call_probe = depth == 0 ? 0 : in_.uleb();
    const auto guid = in_.read<u64>();
    ProbedFunction function = descriptions_[guid];
    function.call_probe = call_probe;
    const u64 probes = in_.uleb();
    const u64 inlined = in_.uleb();
    if (depth == 0) unplaced_function_ = guid;
    for (u64 i = 0; i < probes; ++i) read_probe(function);
    for (u64 i = 0; i < inlined; ++i) function.inlined.push_back(read_function(depth + 1));
    return function;
  }

  // Up to LLVM 15, the first probe of an object file's section has an address, and the others count from the one
  // before. Later versions count from the start of each function.
  void read_probe(ProbedFunction& function) {
    const u32 number = in_.uleb();
    const auto flags = in_.read<u8>();
    if ((flags & kIsRelative) != 0) {
      if (!has_addresses_ && unplaced_function_ != 0) start_at_symbol(unplaced_function_);
      address_ += in_.sleb();
    } else if ((flags & kIsBase) != 0) {
      start_at_symbol(in_.read<u64>());
    } else {
      address_ = in_.read<u64>();
      has_addresses_ = true;
      is_dropped_ = address_ == 0;
    }
    unplaced_function_ = 0;
    if ((flags & kHasDiscriminator) != 0) in_.uleb();
    if (!is_dropped_ && number != 0) function.probes.push_back({address_, number, (flags & kKindMask) != 0});
  }

  // Local functions of one name are in the same order here and in the symbol table.
  void start_at_symbol(u64 guid) {
    const std::vector<u64>& addresses = symbols_[guid];
    const size_t index = uses_[{unplaced_function_, guid}]++;
    is_dropped_ = index >= addresses.size();
    if (!is_dropped_) address_ = addresses[index];
  }

  ByteReader in_;
  std::unordered_map<u64, ProbedFunction> descriptions_;  // by GUID
  std::unordered_map<u64, std::vector<u64>> symbols_;     // addresses, by GUID
  std::map<std::pair<u64, u64>, size_t> uses_;            // of each symbol, by each function
  u64 unplaced_function_ = 0;                             // the GUID of one whose first probe is still to come
  u64 address_ = 0;
  bool has_addresses_ = false;
  bool is_dropped_ = false;  // the linker has dropped the code of the current function
};

}  // namespace

bool has_pseudo_probes(const elf::File& file) {
  return file.find_section(kProbes) != nullptr && file.find_section(kDescriptions) != nullptr;
}

std::vector<ProbedFunction> read_pseudo_probes(const elf::File& file) { return ProbeReader(file).read(); }

}  // namespace tally::pgo

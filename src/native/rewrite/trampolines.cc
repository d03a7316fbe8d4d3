// Chooses where the original code is overwritten by a jump into the copy.
//
// Rewritten code needs none of these; they catch generated code and modules that are not rewritten. So under `record`
// the runtime writes them only once it meets such code. They are the only change to the original bytes, so a wrong one
// corrupts data, and each needs good evidence.
#include <algorithm>
#include <cstring>

#include "native/rewrite/job.h"

namespace tally::rewrite {
namespace {

using x86::Instruction;

constexpr u32 kLongJump = 5;
constexpr u32 kShortJump = 2;

class TrampolineChooser {
 public:
  explicit TrampolineChooser(Job& job)
      : job_(job), program_(job.program), marks_(job.program.marks), is_patched_(program_.image.code.back().end) {}

  void run() {
    study_address_loads();
    spare_sealed_code();
    std::vector<u32> wanted = pushed_labels_;
    for (const cfg::Function& function : program_.functions) {
      if (deserves_trampoline(function)) wanted.push_back(function.first_block);
    }
    // A foreign unwinder goes to an original landing pad when it is shown an original address.
    for (u32 block = 0; job_.has(abi::kHasForeignLibc) && block < program_.blocks.size(); block++) {
      if (program_.blocks[block].is_landing_pad) wanted.push_back(block);
    }
    std::ranges::sort(wanted);
    wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());

    std::erase_if(wanted, [&](u32 block) { return try_long(block); });
    for (const u32 block : wanted) try_short(block);
    std::ranges::sort(job_.trampolines, {}, &Trampoline::block);
    list_unpatched();
  }

 private:
  // What the next instructions do with a loaded code address shows whether it is data, or a return address.
  void study_address_loads() {
    constexpr size_t kLookAhead = 6;
    const std::vector<Instruction>& code = program_.instructions;
    for (size_t i = 0; i < code.size(); i++) {
      if (!code[i].has(x86::kLoadsAddress) || !code[i].has(x86::kRipRelative) || code[i].has(x86::kGuess)) continue;
      const u32 block =
          marks_.has(code[i].target(), cfg::kInstruction) ? program_.block_at(code[i].target()) : cfg::kNone;
      if (block == cfg::kNone) continue;
      const x86::Register reg = program_.operands_of(code[i]).at[0].reg;
      for (size_t j = i + 1; j < std::min(code.size(), i + kLookAhead) && code[j].flow == x86::Flow::next; j++) {
        const x86::Operands use = program_.operands_of(code[j]);
        const bool is_read_through = std::ranges::any_of(use.at, [&](const x86::Operand& operand) {
          return operand.kind == x86::Operand::memory && (operand.address.base == reg || operand.address.index == reg);
        });
        if (is_read_through && !code[j].has(x86::kLoadsAddress)) read_through_.push_back(block);
        if (use.operation == x86::Operands::push && use.at[0].is(reg) && is_followed_by_jump(j) &&
            !program_.blocks[block].is_guess && !program_.is_entry(block)) {
          pushed_labels_.push_back(block);
        }
        if (use.writes(reg)) break;
      }
    }
    std::ranges::sort(read_through_);
  }

  // A program that knows where some of its code begins and ends is likely to take a checksum of it, as FIPS modules do.
  void spare_sealed_code() {
    const cfg::Image& image = program_.image;
    for (const elf::Symbol& first : image.symbols()) {
      // glibc only lists functions in such sections of its own.
      const bool is_section = first.name.starts_with("__start_") && !first.name.starts_with("__start___libc");
      const bool is_certified = first.name == "FIPS_text_start" || first.name.ends_with("_bcm_text_start");
      if ((!is_section && !is_certified) || !image.is_code(first.address - image.base)) continue;
      const std::string name = is_section ? fmt::format("__stop_{}", first.name.substr(8))
                                          : fmt::format("{}end", first.name.substr(0, first.name.size() - 5));
      const auto end = std::ranges::find(image.symbols(), name, &elf::Symbol::name);
      if (end == image.symbols().end() || end->address < first.address) continue;
      const auto address = static_cast<u32>(first.address - image.base);
      job_.sealed_code = address;
      claim(address, static_cast<u32>(std::min<u64>(end->address - first.address, is_patched_.size() - address)));
    }
  }

  bool is_followed_by_jump(size_t i) const {
    const std::vector<Instruction>& code = program_.instructions;
    while (i + 1 < code.size() && code[i].flow == x86::Flow::next) i++;
    return code[i].flow == x86::Flow::jump || code[i].flow == x86::Flow::indirect_jump;
  }

  bool looks_like_code(const cfg::Function& function) const {
    if (std::ranges::binary_search(read_through_, function.first_block)) return false;
    for (u32 block = function.first_block; block < function.end_block; block++) {
      if (program_.blocks[block].is_guess && !program_.last_of(program_.blocks[block]).has(x86::kPadding)) return false;
    }
    return program_.blocks[function.first_block].live_in == 0 || function.live_at_exit != 0;
  }

  bool deserves_trampoline(const cfg::Function& function) const {
    if (function.is_part || program_.image.is_restorer(function.address)) return false;
    if (function.is_declared || marks_.has(function.address, cfg::kCalled)) return true;
    return job_.has(abi::kHasForeignLibc) && program_.can_escape(function) && looks_like_code(function);
  }

  // The no-ops from `address` on that nothing runs or refers to.
  u32 padding_at(u32 address, u32 wanted) const {
    u32 size = 0;
    while (size < wanted && !marks_.has(address + size, cfg::kCovered)) {
      const std::optional<x86::Decoded> decoded = x86::decode(program_.image.code_at(address + size), 0);
      if (!decoded || !decoded->instruction.has(x86::kPadding)) break;
      size += decoded->instruction.length;
    }
    return size;
  }

  bool is_referred_to(u32 address) const {
    constexpr u8 kReferences = cfg::kCalled | cfg::kJumpedTo | cfg::kAddressTaken | cfg::kInTable | cfg::kReadAsData;
    if (marks_.has(address, kReferences) || is_patched_[address]) return true;
    const u32 block = marks_.has(address, cfg::kLeader) ? program_.block_at(address) : cfg::kNone;
    return block != cfg::kNone && (program_.blocks[block].is_landing_pad ||
                                   program_.functions[program_.blocks[block].function].first_block == block);
  }

  bool has_room(u32 address, u32 size) const {
    if (program_.image.code_at(address).size() < size) return false;
    if (is_patched_[address] || marks_.has(address, cfg::kReadAsData)) return false;
    for (u32 at = address + 1, padded_to = 0; at < address + size; at++) {
      if (is_referred_to(at)) return false;
      if (marks_.has(at, cfg::kCovered) || at < padded_to) continue;
      padded_to = at + padding_at(at, size);
      if (padded_to == at) return false;
    }
    return true;
  }

  void claim(u32 address, u32 size) { std::fill_n(is_patched_.begin() + address, size, true); }

  bool try_long(u32 block) {
    const u32 address = program_.blocks[block].address;
    if (!has_room(address, kLongJump)) return false;
    claim(address, kLongJump);
    job_.trampolines.push_back({block, 0});
    return true;
  }

  void try_short(u32 block) {
    constexpr u32 kReach = 126;
    const u32 address = program_.blocks[block].address;
    if (!has_room(address, kShortJump)) return;
    for (u32 start = address - std::min(address - 1, kReach); start < address + kReach; start++) {
      if (!marks_.has(start - 1, cfg::kCovered) || marks_.has(start, cfg::kCovered)) continue;
      const u32 end = start + padding_at(start, kReach);
      for (u32 hop = start; hop + kLongJump <= end && hop < address + kReach; hop++) {
        bool is_free = hop >= address + kShortJump || hop < address;
        for (u32 at = hop; at < hop + kLongJump; at++) is_free = is_free && !is_referred_to(at);
        if (!is_free) continue;
        claim(address, kShortJump);
        claim(hop, kLongJump);
        return job_.trampolines.push_back({block, hop});
      }
    }
  }

  void list_unpatched() {
    for (u32 i = 0; i < program_.functions.size(); i++) {
      const cfg::Function& function = program_.functions[i];
      if (function.is_part || !program_.can_escape(function) || program_.image.is_restorer(function.address)) continue;
      if (!function.is_declared && !looks_like_code(function)) continue;
      if (!std::ranges::binary_search(job_.trampolines, function.first_block, {}, &Trampoline::block)) {
        job_.unpatched.push_back(i);
      }
    }
  }

  Job& job_;
  const cfg::Program& program_;
  const cfg::Marks& marks_;
  std::vector<bool> is_patched_;
  std::vector<u32> read_through_;  // blocks
  std::vector<u32> pushed_labels_;
};

}  // namespace

void choose_trampolines(Job& job) { TrampolineChooser(job).run(); }

std::vector<abi::Trampoline> encode_trampolines(const Job& job) {
  std::vector<abi::Trampoline> jumps;
  const auto add = [&](u32 block, u32 address, u32 target, u8 size) {
    abi::Trampoline& jump = jumps.emplace_back(address, job.program.blocks[block].function, size);
    const u32 distance = target - address - size;
    jump.jump[0] = size == kLongJump ? 0xe9 : 0xeb;
    std::memcpy(jump.jump + 1, &distance, size - 1);
    std::ranges::copy(job.program.image.code_at(address).first(size), jump.original);
  };
  for (const auto& [block, hop] : job.trampolines) {
    const u32 address = job.plan.blocks[block].address;
    if (hop != 0) add(block, address, hop, kShortJump);
    add(block, hop != 0 ? hop : address, job.door_address(block), kLongJump);
  }
  std::ranges::sort(jumps, {}, &abi::Trampoline::address);
  return jumps;
}

}  // namespace tally::rewrite

// Finding the instructions of a file that does not say where they are.
//
// Decoding too much is harmless, since the original bytes stay and data decoded as code is only dead weight in the
// copy. Decoding too little lets code run uncounted. So three methods follow each other: descent along branches from
// every declared start, a sweep of the gaps, and, where the sweep met bytes that look like data, guesses from every
// offset. Guesses are kept from influencing the rest.
//
// The code is cut into regions at the declared starts. Each is decoded alone, so threads share nothing.
#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "base/support/parallel.h"
#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Flow;
using x86::Instruction;

constexpr u32 kGuessedOffsetsPerRegion = 1024;
constexpr u32 kInlineDataReach = 256;
constexpr size_t kRunsThatRestoreTrust = 8;
constexpr u32 kMaxInlineTableEntries = 1024;

class Region {
 public:
  Region(Range range, const Image& image, Marks& marks)
      : range_(range), bytes_(image.code_at(range.begin)), image_(&image), marks_(&marks) {}

  Range range() const { return range_; }
  bool has_work() const { return !seeds.empty() || !is_swept_; }

  void decode_sure_code() {
    descend(seeds, 0);
    if (!std::exchange(is_swept_, true)) sweep();
  }

  void decode_guesses() { descend(guesses, x86::kGuess); }

  void guess_from_every_offset(u32 begin, u32 end) {
    for (u32 address = begin; address < std::min(end, range_.end); address++) guesses.push_back(address);
  }

  std::vector<Instruction> instructions;
  std::vector<u32> seeds;
  std::vector<u32> guesses;
  std::vector<u32> foreign_seeds;
  std::vector<u32> constants;  // immediates that are addresses of code
  std::vector<u32> leads;      // the addresses that guesses refer to
  u32 undecoded_bytes = 0;
  std::optional<u32> unknown_instruction;

 private:
  struct Run {
    u32 end;
    bool is_plausible;
  };

  std::optional<x86::Decoded> decode(u32 address) const {
    if (address - range_.begin >= bytes_.size()) return std::nullopt;
    return x86::decode(bytes_.subspan(address - range_.begin), address);
  }

  // Extensions of the instruction set use these prefixes: REX2, EVEX, VEX and the escape byte.
  bool may_be_newer_instruction(u32 address) const {
    constexpr std::string_view kLegacyPrefixes = "\x66\x67\xf2\xf3\x64";
    constexpr std::string_view kExtensionPrefixes = "\xd5\x62\xc4\xc5\x0f";
    const std::string_view bytes = to_text(bytes_).substr(std::min<size_t>(address - range_.begin, bytes_.size()), 4);
    size_t first = std::min(bytes.find_first_not_of(kLegacyPrefixes), bytes.size());
    if (first < bytes.size() && (bytes[first] & 0xf0) == 0x40) first++;
    return first < bytes.size() && kExtensionPrefixes.find(bytes[first]) != std::string_view::npos;
  }

  void descend(std::vector<u32>& work, u16 traits) {
    while (!work.empty()) {
      const u32 address = work.back();
      work.pop_back();
      if (!range_.holds(address)) {
        (traits == 0 ? foreign_seeds : leads).push_back(address);
        continue;
      }
      if (marks_->has(address, kInstruction)) continue;
      const std::optional<x86::Decoded> decoded = decode(address);
      if (!decoded && traits == 0 && may_be_newer_instruction(address)) unknown_instruction = address;
      if (!decoded) continue;
      const Instruction& instruction = add(*decoded, traits);
      if (instruction.has_target()) work.push_back(instruction.target());
      if (instruction.goes_on()) work.push_back(instruction.end());
    }
  }

  const Instruction& add(const x86::Decoded& decoded, u16 traits) {
    Instruction& instruction = instructions.emplace_back(decoded.instruction);
    instruction.traits |= traits;
    marks_->set(instruction.address, kInstruction);
    if (decoded.constant != 0 && !image_->is_relocatable && image_->is_code(decoded.constant - image_->base)) {
      (traits == 0 ? constants : leads).push_back(static_cast<u32>(decoded.constant - image_->base));
    }
    if (traits != 0) {
      if (instruction.has(x86::kLoadsAddress) && instruction.has(x86::kRipRelative))
        leads.push_back(instruction.target());
      return instruction;
    }
    for (u32 at = instruction.address; at < std::min(instruction.end(), range_.end); at++) marks_->set(at, kCovered);
    return instruction;
  }

  bool is_gap(u32 address) const { return address < range_.end && !marks_->has(address, kCovered); }

  // A lone `nop` before more code may be a statement of an unoptimised build, and is kept.
  u32 skip_padding(u32 begin) const {
    u32 end = begin;
    while (is_gap(end)) {
      const u8 byte = bytes_[end - range_.begin];
      const std::optional<x86::Decoded> decoded = byte == 0 || byte == 0xcc ? std::nullopt : decode(end);
      if (byte != 0 && byte != 0xcc && !(decoded && decoded->instruction.has(x86::kPadding))) break;
      end += decoded ? decoded->instruction.length : 1;
    }
    return end == begin + 1 && is_gap(end) && bytes_[begin - range_.begin] == 0x90 ? begin : end;
  }

  // Reads straight on until control leaves, or joins known code.
  Run try_run(u32 address) const {
    while (is_gap(address)) {
      const std::optional<x86::Decoded> decoded = decode(address);
      if (!decoded || decoded->instruction.has(x86::kImplausible)) return {address + 1, false};
      const Instruction& instruction = decoded->instruction;
      const u32 target = instruction.target();
      const bool splits = range_.holds(target) && !is_gap(target) && !marks_->has(target, kInstruction);
      const bool is_weak_call = target + image_->base == 0;
      if (instruction.has_target() && !is_weak_call && (splits || !image_->is_code(target)))
        return {address + 1, false};
      for (address++; address < instruction.end(); address++) {
        if (!is_gap(address)) return {instruction.address + 1, false};
      }
      if (!instruction.goes_on()) break;
    }
    return {address, true};
  }

  void sweep() {
    u32 budget = kGuessedOffsetsPerRegion;
    bool is_trusted = true;
    std::vector<u32> doubtful;  // plausible runs since an implausible one
    for (u32 address = range_.begin; address < range_.end;) {
      if (!is_gap(address)) {
        address++;
        continue;
      }
      const u32 start = skip_padding(address);
      const Run run = try_run(start);
      address = run.end;
      if (run.end == start) continue;
      if (!run.is_plausible) {
        const u32 reach = std::min(budget, run.end - start + 15);
        guess_from_every_offset(start, start + reach);
        budget -= reach;
        undecoded_bytes += reach == 0 ? run.end - start : 0;
        guesses.insert(guesses.end(), doubtful.begin(), doubtful.end());
        doubtful.clear();
        is_trusted = false;
        continue;
      }
      doubtful.push_back(start);
      is_trusted = is_trusted || doubtful.size() == kRunsThatRestoreTrust;
      if (is_trusted) descend(doubtful, 0);
    }
    guesses.insert(guesses.end(), doubtful.begin(), doubtful.end());
  }

  Range range_;
  Bytes bytes_;  // to the end of the section, since an instruction may reach into the next region
  const Image* image_;
  Marks* marks_;
  bool is_swept_ = false;
};

class Discovery {
 public:
  explicit Discovery(Program& program) : program_(program), image_(program.image), marks_(program.marks) {}

  // Returns false if functions had to be left out, after which all must be done again.
  bool run() {
    make_regions();
    decode_sure_code();
    bool is_whole = true;
    for (const Region& region : regions_) {
      if (!region.unknown_instruction) continue;
      is_whole &= !program_.image.leave_out_function(*region.unknown_instruction, LeftOut::unknown_instruction);
    }
    if (!is_whole) return false;
    for (const u32 address : image_.code_pointers) note_address_taken(address, image_.is_relocatable);
    for (const Region& region : regions_) {
      for (const u32 address : region.constants) note_address_taken(address, false);
      for (const Instruction& instruction : region.instructions) note_references(instruction);
    }
    guess_after_inline_data();
    decode_guesses();
    parallel_for(regions_.size(),
                 [&](size_t i) { std::ranges::sort(regions_[i].instructions, {}, &Instruction::address); });
    gather();
    return true;
  }

 private:
  void make_regions() {
    auto start = image_.starts.begin();
    for (const Range& range : image_.code) {
      for (u32 begin = range.begin; begin < range.end;) {
        const bool is_declared = start != image_.starts.end() && start->address == begin;
        const bool is_sure = is_declared && start->is_certain;
        if (is_declared) ++start;
        const u32 end = start != image_.starts.end() ? std::min(start->address, range.end) : range.end;
        regions_.emplace_back(Range{begin, end}, image_, marks_);
        if (is_sure) regions_.back().seeds.push_back(begin);
        begin = end;
      }
    }
    for (const u32 pad : image_.landing_pads) region_of(pad)->seeds.push_back(pad);
  }

  Region* region_of(u32 address) {
    const auto after = std::ranges::upper_bound(regions_, address, {}, [](const Region& r) { return r.range().begin; });
    return after != regions_.begin() && after[-1].range().holds(address) ? &after[-1] : nullptr;
  }

  void decode_sure_code() {
    std::vector<Region*> busy;
    busy.reserve(regions_.size());
    for (Region& region : regions_) busy.push_back(&region);
    while (!busy.empty()) {
      parallel_for(busy.size(), [&](size_t i) { busy[i]->decode_sure_code(); });
      for (Region* source : std::exchange(busy, {})) {
        for (const u32 address : std::exchange(source->foreign_seeds, {})) {
          Region* region = marks_.has(address, kInstruction) ? nullptr : region_of(address);
          if (region == nullptr) continue;
          if (!region->has_work()) busy.push_back(region);
          region->seeds.push_back(address);
        }
      }
    }
  }

  void guess(u32 address) {
    if (Region* region = marks_.has(address, kInstruction) ? nullptr : region_of(address)) {
      region->guesses.push_back(address);
    }
  }

  // A mere number that happens to point into an instruction is no evidence. But with no FDE that instruction may be the
  // sweep's reading of data, which GHC puts before every piece of code.
  void guess_from_number(u32 address) {
    const bool may_follow_data = address % sizeof(u64) == 0 && image_.frames.find(image_.base + address) == nullptr;
    if (!marks_.has(address, kCovered) || may_follow_data) guess(address);
  }

  void decode_guesses() {
    constexpr int kMaxRounds = 64;
    const auto has_guesses = [](const Region& region) { return !region.guesses.empty(); };
    for (int round = 0; round < kMaxRounds && std::ranges::any_of(regions_, has_guesses); round++) {
      parallel_for(regions_.size(), [&](size_t i) { regions_[i].decode_guesses(); });
      for (Region& region : regions_) {
        for (const u32 address : std::exchange(region.leads, {})) guess_from_number(address);
      }
    }
  }

  void note_address_taken(u32 address, bool is_surely_an_address) {
    if (!is_surely_an_address && marks_.has(address, kCovered) && !marks_.has(address, kInstruction)) {
      return guess_from_number(address);
    }
    marks_.set(address, kAddressTaken);
    guess(address);
  }

  void note_references(const Instruction& instruction) {
    const u32 target = instruction.target();
    if (instruction.has_target() && !instruction.is_call_to_next()) {
      marks_.set(target, instruction.flow == Flow::call ? kCalled : kJumpedTo);
    }
    if (!instruction.has(x86::kRipRelative) || !image_.is_code(target)) return;
    if (!instruction.has(x86::kLoadsAddress)) return marks_.set(target, kReadAsData);
    note_address_taken(target, true);
    // A jump table among the instructions may have put the sweep out of step with the code after it.
    const Region* region = region_of(target);
    for (u32 i = 0; i < kMaxInlineTableEntries; i++) {
      const std::optional<i32> offset = image_.constant_offset(target + 4 * i);
      if (!offset || *offset == 0 || !region->range().holds(target + *offset)) break;
      guess(target + *offset);
    }
  }

  // Whether a function soon takes or changes its return address, as one that skips inline arguments does.
  // Descent lists the instructions that follow `entry` straight after it.
  static bool takes_return_address(const Region& region, const Instruction& entry) {
    constexpr ptrdiff_t kLookAhead = 32;
    const Instruction* end = region.instructions.data() + region.instructions.size();
    i64 height = 0;
    for (const Instruction* at = &entry; at != end && at - &entry < kLookAhead; ++at) {
      const bool writes_slot = at->has(x86::kRspSlot) && at->has(x86::kWritesMemory) && height + at->value == 0;
      if (writes_slot || (at->stack == x86::StackEffect::pop && height == 0)) return true;
      if (at->stack > x86::StackEffect::set_frame || !at->goes_on() || at->flow == Flow::call) return false;
      if (at->stack == x86::StackEffect::push) height -= 8;
      if (at->stack == x86::StackEffect::pop) height += 8;
      if (at->stack == x86::StackEffect::adjust) height += at->value;
    }
    return false;
  }

  void guess_after_inline_data() {
    std::vector<u32> takers;
    for (const Region& region : regions_) {
      for (const Instruction& instruction : region.instructions) {
        if (marks_.has(instruction.address, kCalled) && takes_return_address(region, instruction)) {
          takers.push_back(instruction.address);
        }
      }
    }
    if (takers.empty()) return;
    std::ranges::sort(takers);
    for (Region& region : regions_) {
      for (const Instruction& call : region.instructions) {
        if (call.flow != Flow::call || !std::ranges::binary_search(takers, call.target())) continue;
        region.guess_from_every_offset(call.end(), call.end() + kInlineDataReach);
      }
    }
  }

  void gather() {
    size_t total = 0;
    for (const Region& region : regions_) total += region.instructions.size();
    if (total == 0) throw Error(kHoldsNoCode);
    program_.instructions.reserve(total);
    for (Region& region : regions_) {
      const std::vector<Instruction> instructions = std::exchange(region.instructions, {});
      program_.instructions.insert(program_.instructions.end(), instructions.begin(), instructions.end());
      program_.undecoded_bytes += region.undecoded_bytes;
    }
  }

  Program& program_;
  const Image& image_;
  Marks& marks_;
  std::vector<Region> regions_;
};

}  // namespace

void discover_instructions(Program& program) {
  while (!Discovery(program).run()) program.marks = Marks(program.image);
}

}  // namespace tally::cfg

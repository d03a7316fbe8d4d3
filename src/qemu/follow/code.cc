#include "qemu/follow/code.h"

#include <algorithm>

namespace tally::guest {
namespace {

// QEMU ends blocks at page edges, timer deadlines and device accesses, and so in the middle of IT blocks and other
// sequences. A block is therefore decoded together with the instructions that lead up to it.
constexpr size_t kLookBehind = 24;

constexpr u64 kSmallestPage = 1024;
constexpr size_t kLongestBlock = 512;

std::vector<u8> bytes_of(std::span<const Instruction> instructions) {
  std::vector<u8> bytes;
  for (const Instruction& instruction : instructions) {
    for (int i = 0; i < instruction.row.length; i++) bytes.push_back(static_cast<u8>(instruction.bits >> 8 * i));
  }
  return bytes;
}

bool starts_with(std::span<const Instruction> whole, std::span<const Instruction> start) {
  return whole.size() >= start.size() &&
         std::ranges::equal(whole.first(start.size()), start, {}, &Instruction::bits, &Instruction::bits);
}

StackEffect stack_effect_of(std::span<const Instruction> instructions) {
  StackEffect effect;
  for (const Instruction& instruction : instructions) {
    effect.write = std::max(effect.write, instruction.stack_write);
    (instruction.conditional && instruction.row.branches ? effect.change_if_taken : effect.change) +=
        instruction.stack_change;
    if (effect.write != StackWrite::fixed) continue;
    effect.before_write = effect.change;
    effect.lowest = std::min(effect.lowest, effect.change);
  }
  return effect;
}

bool is_cacheable(const Block& block) {
  const Instruction& last = block.last;
  return block.stack.write == StackWrite::fixed && block.crossings.empty() && !block.restores_task &&
         last.effect == SystemEffect::none && last.flow != Flow::system_call && last.flow != Flow::trap_return;
}

}  // namespace

Code::Code(CounterFile& file) : file_(file), locator_(file) {
  file.append(file.counters().functions, {});  // kLostFunction
}

Block& Code::add(const Translation& translation) {
  const std::vector<Instruction>& instructions = translation.instructions;
  const u64 address = instructions[0].address;
  const std::vector<u8> bytes = bytes_of(instructions);
  const Placement placement = file_.status().is_user_mode
                                  ? locator_.find_in_mappings(address, bytes, translation.host_address)
                                  : locator_.find_in_guests(address, bytes);
  if (translation.set == InstructionSet::cortex_m) read_vector_tables();
  Location& location = location_at(address, placement);

  std::vector<Instruction> decoded = decode_in_context(translation);
  const auto may_stop = [](const Instruction& instruction) { return bool{instruction.row.may_stop}; };
  bool has_longer_form = false;
  for (auto [known, end] = blocks_by_location_.equal_range(&location); known != end; ++known) {
    Block& block = *known->second;
    if (block.set != translation.set || !starts_with(block.instructions, decoded)) continue;
    if (std::ranges::equal(block.instructions, decoded, {}, may_stop, may_stop)) return block;
    has_longer_form |= block.size > decoded.size();
  }

  const u32 first_row = file_.counters().instructions.size;
  for (const Instruction& instruction : decoded) file_.append(file_.counters().instructions, instruction.row);
  Block& block = add_block(location, translation.set, std::move(decoded), first_row);
  const bool is_at_page_edge = (block.last.end() + 2) / kSmallestPage != block.last.address / kSmallestPage;
  block.follows_call = return_addresses_.contains(address);
  if (block.last.flow == Flow::call) return_addresses_.insert(block.last.end());
  block.is_cut_short = has_longer_form || is_at_page_edge || block.size == kLongestBlock;
  blocks_by_location_.emplace(&location, &block);
  apply_vector(location, block.size == 1 && block.last.flow == Flow::jump && !block.last.conditional);
  return block;
}

std::vector<Instruction> Code::decode_in_context(const Translation& translation) {
  std::vector<Instruction> sequence;
  for (u64 start = translation.instructions[0].address; sequence.size() < kLookBehind;
       start = sequence.back().address) {
    const auto before = leading_to_.find(start);
    if (before == leading_to_.end()) break;
    sequence.push_back(undecoded(translation.set, before->second.address, before->second.bits));
  }
  std::ranges::reverse(sequence);
  const auto behind = std::ssize(sequence);
  sequence.insert(sequence.end(), translation.instructions.begin(), translation.instructions.end());
  decode(translation.set, sequence);
  sequence.erase(sequence.begin(), sequence.begin() + behind);

  for (Instruction& instruction : sequence) {
    instruction.row.may_stop |= translation.stops_everywhere;
    if (instruction.falls_through()) {
      leading_to_[instruction.end()] = instruction;
    } else {
      leading_to_.erase(instruction.end());
    }
  }
  return sequence;
}

Block& Code::add_block(Location& location, InstructionSet set, std::vector<Instruction> instructions, u32 first_row) {
  Block& block = blocks_.emplace_back();
  block.location = &location;
  block.set = set;
  block.size = static_cast<u32>(instructions.size());
  block.index = file_.counters().blocks.size;
  block.row = &file_.append(file_.counters().blocks, {0, location.in_image, first_row, block.size, &block});
  block.last = instructions.empty() ? Instruction{location.address} : instructions.back();
  block.instructions = std::move(instructions);
  block.stack = stack_effect_of(block.instructions);
  block.restores_task = std::ranges::any_of(block.instructions, &Instruction::restores_task);

  block.whole_progress = first_progress(block.index) + block.last.row.accesses * kAccess;
  for (u32 i = 0; i + 1 < block.size; i++) block.whole_progress += block.instructions[i].row.may_stop ? 1 : 0;
  block.entrances.start_progress = counts_progress_ ? first_progress(block.index) : block.whole_progress;
  if (block.last.flow == Flow::call) {
    const ImageAddress call = block.in_image(block.last.address);
    block.return_edge = edge_between(call, block.in_image(block.last.end()), EdgeKind::fall_through, false);
  }
  find_crossings(block);
  block.is_cacheable = is_cacheable(block);
  return block;
}

void Code::find_crossings(Block& block) {
  const ImageAddress start = block.location->in_image;
  const Placement placement{images_.at(start.image), start.image, block.location->address - start.address};
  if (placement.image == nullptr) return;
  const auto symbol_at = [&](u32 i) {
    return placement.image->function_at(block.instructions[i].address - placement.bias);
  };
  for (u32 i = 1; i < block.size; i++) {
    if (symbol_at(i) == symbol_at(i - 1)) continue;
    Location& location = location_at(block.instructions[i].address, placement);
    const ImageAddress from = block.in_image(block.instructions[i - 1].address);
    block.crossings.push_back({i, &location, edge_between(from, location.in_image, EdgeKind::fall_through, false)});
  }
}

Block& Code::prefix(Block& block, u32 size) {
  if (size == block.size) return block;
  block.prefixes.resize(block.size);
  if (block.prefixes[size] == nullptr) {
    const auto first = block.instructions.begin();
    block.prefixes[size] = &add_block(*block.location, block.set, {first, first + size}, block.row->first_instruction);
    block.prefixes[size]->is_cut_short = true;
  }
  return *block.prefixes[size];
}

void Code::stop_counting_progress() {
  counts_progress_ = false;
  for (Block& block : blocks_) block.entrances.start_progress = block.whole_progress;
}

Location& Code::location_at(u64 address, const Placement& placement) {
  const ImageAddress in_image{placement.index, address - placement.bias};
  for (auto [known, end] = locations_.equal_range(address); known != end; ++known) {
    if (known->second.in_image == in_image) return known->second;
  }
  images_[placement.index] = placement.image;
  const auto index = static_cast<u32>(locations_.size());
  Location& location = locations_.emplace(address, Location{address, in_image, index})->second;
  const Image* image = placement.image;
  if (image == nullptr) return location;
  location.is_in_stub = image->is_stub(in_image.address);
  if (const symbols::NamedRange* symbol = image->function_at(in_image.address)) {
    const u64 start = image->frame_address(*symbol);
    location.function = &function_at({placement.index, start}, true, location.is_in_stub);
    location.is_entry = start == in_image.address;
    location.may_fork = !file_.status().is_user_mode && symbol->symbol.find("fork") != std::string_view::npos;
    location.starts_counting = location.is_entry && image->has_name(start, file_.request().from);
    location.ends_run = location.is_entry && image->has_name(start, file_.request().until);
  }
  return location;
}

const Function& Code::function_at(ImageAddress start, bool has_symbol, bool is_stub) {
  const auto [known, added] = functions_.try_emplace({start.image, start.address});
  auto& table = file_.counters().functions;
  if (added) known->second = {table.index_of(file_.append(table, start)), start.image, has_symbol, is_stub};
  return known->second;
}

const Function& Code::function_of(Location& location) {
  if (location.function == nullptr) {
    location.is_entry = true;
    location.function = &function_at(location.in_image, false, location.is_in_stub);
  }
  return *location.function;
}

u32 Code::edge_between(ImageAddress from, ImageAddress to, EdgeKind kind, bool indirect) {
  auto& table = file_.counters().edges;
  const auto [known, added] = edges_.try_emplace({from.image, from.address, to.image, to.address, kind}, table.size);
  if (added) file_.append(table, {0, from, to, kind, indirect});
  return known->second;
}

u32 Code::edge(Block& from, const Location& to, EdgeKind kind) {
  if (from.last_target == &to) return from.last_edge;
  const auto [known, added] = edges_by_block_.try_emplace(u64{from.index} << 32 | to.index);
  if (added) {
    const bool indirect = from.last.indirect && kind != EdgeKind::fall_through;
    known->second = edge_between(from.in_image(from.last.address), to.in_image, kind, indirect);
  }
  from.last_target = &to;
  return from.last_edge = known->second;
}

u32 Code::entry_edge(Location& to) {
  if (to.entry_edge == kNone) to.entry_edge = edge_between({}, to.in_image, EdgeKind::call, false);
  return to.entry_edge;
}

bool Code::has_run_past(const Block& block) {
  const ImageAddress from = block.in_image(block.last.address);
  return edges_.contains(
      {from.image, from.address, from.image, from.address + block.last.row.length, EdgeKind::fall_through});
}

// A trap can lead to a vector at any time, so each arrival there has to be looked at.
void Code::cache(const Block& from, u64 progress, Block& to, u32 edge, const Transfer& kind_and_frame) {
  auto& table = file_.counters().transfers;
  const Location& location = *to.location;
  const bool is_awaited = location.ends_run || (location.starts_counting && !file_.status().is_counting);
  if (!from.is_cacheable || block_of(progress) != from.index || location.is_vector || is_awaited) return;
  if (table.size == kMaxTransfers || to.entrances.find_shortcut(progress) != nullptr) return;
  if (to.entrances.find(progress) != nullptr) return;
  Transfer transfer = kind_and_frame;
  transfer.counted = {progress, table.index_of(file_.append(table, {from.index, edge})), from.size};
  transfer.stack_change = from.stack_change(location.address);
  transfer.lowest_stack = from.stack.lowest;
  to.entrances.add(transfer);
}

void Code::read_vector_tables() {
  for (; placements_read_ < locator_.placements().size(); placements_read_++) {
    const Placement& placement = locator_.placements()[placements_read_];
    for (const Vector& vector : cortex_m_vectors(*placement.image)) {
      add_vector({vector.address + placement.bias, vector.number});
    }
  }
}

void Code::add_vector(const Vector& vector) {
  Vector& known = vectors_.try_emplace(vector.address, vector).first->second;
  if (known.number != vector.number) known.number = kNone;
  known.only_if_jump &= vector.only_if_jump;
  for (auto [location, end] = locations_.equal_range(vector.address); location != end; ++location) {
    apply_vector(location->second, false);
  }
}

void Code::apply_vector(Location& location, bool is_jump) {
  const auto known = vectors_.find(location.address);
  if (known == vectors_.end() || (known->second.only_if_jump && !is_jump)) return;
  location.is_vector = true;
  location.vector_number = known->second.number;
  for (auto [block, end] = blocks_by_location_.equal_range(&location); block != end; ++block) {
    block->second->entrances.clear();
  }
}

CodeAhead Code::look_from(const Block& block, u64 start, bool after_call) const {
  const Image* image = images_.at(block.location->in_image.image);
  if (image == nullptr) return {};
  return look_ahead(*image, block.set, block.in_image(start).address, after_call);
}

bool Code::is_plt_header(const Block& block) const {
  const Image* image = images_.at(block.location->in_image.image);
  return image != nullptr && image->is_plt_header(block.location->in_image.address);
}

const CodeAhead& Code::ahead_of(const Block& block) {
  Location& location = *block.location;
  if (!location.ahead) location.ahead = look_from(block, location.address, false);
  return *location.ahead;
}

const CodeAhead& Code::after_call(Block& block) {
  if (!block.after_call) block.after_call = look_from(block, block.last.end(), true);
  return *block.after_call;
}

}  // namespace tally::guest

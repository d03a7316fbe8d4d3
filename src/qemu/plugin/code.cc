#include "qemu/plugin/code.h"

#include <algorithm>

namespace tally::guest {
namespace {

// QEMU ends blocks at page edges, timer deadlines and device accesses, and so in the middle of IT blocks and of runs
// that save registers. A block is therefore decoded together with the code on both sides of it.
constexpr size_t kLookBehind = 48;
constexpr size_t kLookAhead = 32;

constexpr u64 kSmallestPage = 1024;
constexpr size_t kLongestBlock = 512;

std::vector<u8> bytes_of(std::span<const Instruction> instructions) {
  std::vector<u8> bytes;
  for (const Instruction& instruction : instructions) {
    for (int i = 0; i < instruction.step.length; i++) bytes.push_back(static_cast<u8>(instruction.bits >> 8 * i));
  }
  return bytes;
}

bool starts_with(std::span<const Instruction> whole, std::span<const Instruction> start) {
  return whole.size() >= start.size() &&
         std::ranges::equal(whole.first(start.size()), start, {}, &Instruction::bits, &Instruction::bits);
}

bool is_one_jump(const Block& block) {
  return block.size == 1 && block.last.flow == Flow::jump && !block.last.indirect && !block.last.conditional;
}

}  // namespace

Code::Code(Book& book, std::unique_ptr<Decoder> decoder) : book_(book), decoder_(std::move(decoder)), locator_(book) {
  book.append(book.ledger().functions, {kNone, 0});  // the folded one
}

Block& Code::translate(std::span<const Instruction> instructions, u64 host_address) {
  const auto guard = book_.lock();
  const u64 address = instructions[0].address;
  const std::vector<u8> bytes = bytes_of(instructions);
  const Placement placement = book_.status().is_user_mode ? locator_.find_in_mappings(address, bytes, host_address)
                                                          : locator_.find_in_guests(address, bytes);
  if (!book_.status().is_user_mode) read_vector_tables();
  Place& place = place_at(address, placement);

  bool has_longer_form = false;
  for (auto [known, end] = blocks_by_place_.equal_range(&place); known != end; ++known) {
    if (!starts_with(known->second->instructions, instructions)) continue;
    if (known->second->size == instructions.size()) return *known->second;
    has_longer_form = true;
  }

  std::vector<Instruction> decoded = decode(instructions, placement);
  const u32 first_step = book_.ledger().steps.size;
  for (const Instruction& instruction : decoded) book_.append(book_.ledger().steps, instruction.step);
  Block& block = add_block(place, std::move(decoded), first_step);
  const bool is_at_page_edge = (block.last.end() + 2) / kSmallestPage != block.last.address / kSmallestPage;
  block.ends_for_no_reason = !has_longer_form && !is_at_page_edge && block.size < kLongestBlock;
  blocks_by_place_.emplace(&place, &block);
  apply_vector(place, is_one_jump(block));
  return block;
}

std::vector<Instruction> Code::decode(std::span<const Instruction> instructions, const Placement& placement) {
  std::vector<Instruction> run;
  for (u64 start = instructions[0].address; run.size() < kLookBehind; start = run.back().address) {
    const auto before = leading_to_.find(start);
    if (before == leading_to_.end()) break;
    run.push_back(undecoded(before->second.address, before->second.bits, before->second.step.length));
  }
  std::ranges::reverse(run);
  const size_t first = run.size();
  const size_t end = first + instructions.size();
  run.insert(run.end(), instructions.begin(), instructions.end());

  Bytes ahead = placement.image != nullptr ? placement.image->bytes_at(run.back().end() - placement.bias) : Bytes();
  for (; ahead.size() >= sizeof(u32) && run.size() < end + kLookAhead; ahead = ahead.subspan(run.back().step.length)) {
    const auto bits = ByteReader(ahead, "code").read<u32>();
    run.push_back(undecoded(run.back().end(), bits, decoder_->length_of(bits)));
  }
  // Only decoding shows where the run ends.
  std::vector<Instruction> trial = run;
  decoder_->decode(trial);
  size_t size = end;
  while (size < run.size() && trial[size - 1].falls_through()) size++;
  run.resize(size);
  for (const Vector& vector : decoder_->decode(run)) add_vector(vector);

  for (size_t i = first; i < end; i++) {
    Instruction& instruction = run[i];
    instruction.step.branches = instruction.flow != Flow::next && instruction.flow != Flow::system_call;
    if (!instruction.falls_through()) {
      leading_to_.erase(instruction.end());
      continue;
    }
    // With no image to look ahead in, a longer form of this block may have shown more.
    Instruction& known = leading_to_[instruction.end()];
    if (known.bits == instruction.bits && instruction.register_set == Access::none) {
      instruction.register_set = known.register_set;
      instruction.register_offset = known.register_offset;
    }
    known = instruction;
  }
  return {run.begin() + static_cast<long>(first), run.begin() + static_cast<long>(end)};
}

Block& Code::add_block(Place& place, std::vector<Instruction> instructions, u32 first_step) {
  Block& block = blocks_.emplace_back();
  block.place = &place;
  block.size = static_cast<u32>(instructions.size());
  block.index = book_.ledger().blocks.size;
  block.row = &book_.append(book_.ledger().blocks, {first_progress(block.index),
                                                    place.vector != kNoVector,
                                                    {},
                                                    0,
                                                    place.file_address,
                                                    place.image,
                                                    first_step,
                                                    block.size,
                                                    &block});
  block.last = instructions.empty() ? Instruction{place.address} : instructions.back();
  block.whole_progress = block.row->first_progress + block.last.step.accesses * kAccess;

  const Placement placement = placement_of(place);
  const auto symbol_of = [&](const Instruction& instruction) {
    return placement.image != nullptr ? placement.image->function_at(instruction.address - placement.bias) : nullptr;
  };
  for (u32 i = 1; i < block.size; i++) {
    if (instructions[i - 1].step.may_stop) block.whole_progress++;
    if (symbol_of(instructions[i]) == symbol_of(instructions[i - 1])) continue;
    block.crossings.push_back({i, &place_at(instructions[i].address, placement)});
  }
  if (block.last.step.undefined) block.whole_progress = 0;
  if (block.last.flow == Flow::call) {
    const u64 from = block.last.address - placement.bias;
    const u64 to = block.last.end() - placement.bias;
    block.returns = &edge_row({place.image, from, place.image, to, EdgeKind::fall_through}, false);
  }
  block.instructions = std::move(instructions);
  return block;
}

Block& Code::prefix(Block& block, u32 size) {
  if (size == block.size) return block;
  const auto guard = book_.lock();
  block.prefixes.resize(block.size);
  if (block.prefixes[size] == nullptr) {
    const auto first = block.instructions.begin();
    block.prefixes[size] = &add_block(*block.place, {first, first + size}, block.row->first_step);
  }
  return *block.prefixes[size];
}

Placement Code::placement_of(const Place& place) const {
  return {images_.at(place.image), place.image, place.address - place.file_address};
}

Place& Code::place_at(u64 address, const Placement& placement) {
  const u64 file_address = address - placement.bias;
  for (auto [known, end] = places_.equal_range(address); known != end; ++known) {
    if (known->second.image == placement.index && known->second.file_address == file_address) return known->second;
  }
  images_[placement.index] = placement.image;
  Place& place = places_.emplace(address, Place{address, file_address, placement.index})->second;
  if (placement.image == nullptr) return place;
  if (const symbols::NamedRange* symbol = placement.image->function_at(file_address)) {
    const u64 start = placement.image->frame_address(*symbol);
    place.function = &function_at(placement.index, start, true);
    place.is_entry = start == file_address;
  }
  return place;
}

const Function& Code::function_at(u32 image, u64 address, bool has_symbol) {
  const auto [known, added] = functions_.try_emplace({image, address});
  auto& table = book_.ledger().functions;
  if (added) known->second = {table.index_of(book_.append(table, {image, address})), image, has_symbol};
  return known->second;
}

const Function& Code::function_of(Place& place) {
  if (place.function != nullptr) return *place.function;
  const auto guard = book_.lock();
  place.is_entry = true;
  place.function = &function_at(place.image, place.file_address, false);
  return *place.function;
}

EdgeRow& Code::edge_row(const EdgeKey& key, bool indirect) {
  const auto guard = book_.lock();
  EdgeRow*& row = edges_[key];
  const auto [from_image, from, to_image, to, kind] = key;
  if (row == nullptr) row = &book_.append(book_.ledger().edges, {0, from, to, from_image, to_image, kind, indirect});
  return *row;
}

EdgeRow& Code::edge(const Block& from, const Place& to, EdgeKind kind) {
  const u64 address = from.place->file_address + (from.last.address - from.place->address);
  return edge_row({from.place->image, address, to.image, to.file_address, kind},
                  from.last.indirect && kind != EdgeKind::fall_through);
}

u64& Code::entries(const Place& to) {
  return edge_row({kNone, 0, to.image, to.file_address, EdgeKind::call}, false).count;
}

bool Code::has_run_past(const Block& block) {
  const Place& start = *block.place;
  const Place next{.file_address = start.file_address + (block.last.end() - start.address), .image = start.image};
  return edge(block, next, EdgeKind::fall_through).count > 0;
}

void Code::add_shortcut(const Block& from, const Block& to, const EdgeRow& edge) {
  if (std::atomic_ref(std::end(to.row->shortcuts)[-1].progress) != 0) return;
  const auto guard = book_.lock();
  for (Shortcut& shortcut : to.row->shortcuts) {
    if (shortcut.progress == from.whole_progress) return;
    if (shortcut.progress != 0) continue;
    shortcut.steps = from.size;
    shortcut.edge = book_.ledger().edges.index_of(edge);
    return std::atomic_ref(shortcut.progress).store(from.whole_progress, std::memory_order_release);
  }
}

u64& Code::joint_count(const Block& from, const EdgeRow& edge) {
  const auto guard = book_.lock();
  const u32 index = book_.ledger().edges.index_of(edge);
  u64*& count = joint_counts_[u64{from.index} << 32 | index];
  if (count == nullptr)
    count = &book_.append(book_.ledger().shortcuts, {from.whole_progress, 0, from.size, index}).count;
  return *count;
}

void Code::read_vector_tables() {
  for (; placements_read_ < locator_.placements().size(); placements_read_++) {
    const Placement& placement = locator_.placements()[placements_read_];
    for (Vector vector : decoder_->vectors_in(*placement.image)) {
      vector.address += placement.bias;
      add_vector(vector);
    }
  }
}

void Code::add_vector(const Vector& vector) {
  const auto guard = book_.lock();
  Vector& known = vectors_.try_emplace(vector.address, vector).first->second;
  known.kind = static_cast<VectorKind>(known.kind | vector.kind);
  known.only_if_jump &= vector.only_if_jump;
  for (auto [place, end] = places_.equal_range(vector.address); place != end; ++place) {
    apply_vector(place->second, false);
  }
}

void Code::apply_vector(Place& place, bool is_jump) {
  const auto known = vectors_.find(place.address);
  if (known == vectors_.end() || (known->second.only_if_jump && !is_jump)) return;
  place.vector = known->second.kind;
  place.vector_number = known->second.number;
  for (auto [block, end] = blocks_by_place_.equal_range(&place); block != end; ++block)
    block->second->row->is_vector = true;
}

Place& Code::handler_of(const Block& vector) {
  if (!is_one_jump(vector)) return *vector.place;
  const auto guard = book_.lock();
  Place& target = place_at(vector.last.target, placement_of(*vector.place));
  const bool is_table_slot = !vector.place->is_entry || !decoder_->handlers_return_like_functions();
  return is_table_slot && (target.is_entry || target.function == nullptr) ? target : *vector.place;
}

}  // namespace tally::guest

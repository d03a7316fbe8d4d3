#include "views/annotate/flow_graph.h"

#include <algorithm>

#include "base/support/saturate.h"
#include "views/annotate/loops.h"

namespace tally::annotate {
namespace {

using disasm::Flow;

std::optional<u32> row_at(const Listing& listing, u64 address) {
  const Row* row = listing.row_at(address);
  return row != nullptr ? std::optional<u32>(row - listing.rows.data()) : std::nullopt;
}

std::optional<u32> jump_target(const Listing& listing, const Row& row, const Destination& to) {
  return row.instruction.flow == Flow::jump && to.module == listing.module ? row_at(listing, to.address) : std::nullopt;
}

bool may_fall_through(const Row& row) {
  return row.instruction.flow == Flow::next || row.instruction.flow == Flow::call || row.instruction.is_conditional;
}

std::optional<u32> next_row(const Listing& listing, const Row& row) {
  return may_fall_through(row) ? row_at(listing, row.instruction.address + row.instruction.length) : std::nullopt;
}

// Rows that control reaches other than by running on from the row before.
std::vector<bool> find_entries(const Listing& listing) {
  std::vector<bool> is_entry(listing.rows.size());
  for (u32 i = 0; i < listing.rows.size(); i++) {
    const Row& row = listing.rows[i];
    for (const Destination& to : row.destinations) {
      if (const auto target = jump_target(listing, row, to)) is_entry[*target] = true;
    }
    if (const auto next = next_row(listing, row); next && *next != i + 1) is_entry[*next] = true;
  }
  return is_entry;
}

void cut_blocks(Listing& listing) {
  const std::vector<bool> is_entry = find_entries(listing);
  for (u32 i = 0; i < listing.rows.size(); i++) {
    Row& row = listing.rows[i];
    const Row* before = i > 0 ? &listing.rows[i - 1] : nullptr;
    const bool runs_on = before != nullptr && before->block != kNoBlock && next_row(listing, *before) == i;
    if (row.is_data || (i > 0 && !runs_on && !is_entry[i] && row.count == 0 && disasm::is_padding(row.instruction)))
      continue;
    if (!runs_on || is_entry[i] || before->instruction.is_conditional || before->count != row.count) {
      listing.blocks.push_back({.first = i, .count = row.count});
    }
    listing.blocks.back().end = i + 1;
    row.block = listing.blocks.size() - 1;
  }
}

void add_successor(BasicBlock& block, u32 to, u64 count) {
  const auto known = std::ranges::find(block.successors, to, &Successor::block);
  if (known != block.successors.end()) return add_to(known->count, count);
  block.successors.push_back({to, count});
}

void link_blocks(Listing& listing) {
  for (BasicBlock& block : listing.blocks) {
    Row& last = listing.rows[block.end - 1];
    if (const auto next = next_row(listing, last)) add_successor(block, listing.rows[*next].block, last.went_on);
    for (Destination& to : last.destinations) {
      if (const auto target = jump_target(listing, last, to)) {
        to.block = listing.rows[*target].block;
        add_successor(block, to.block, to.count);
      }
    }
  }
}

}  // namespace

void build_flow_graph(Listing& listing) {
  cut_blocks(listing);
  link_blocks(listing);
  mark_loops(listing.blocks);
}

}  // namespace tally::annotate

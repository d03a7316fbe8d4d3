#include "native/runtime/accounts.h"

#include "native/abi/position.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/modules.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

void link(Window& window, u32 index) {
  auto& account = window.get<abi::Account>(abi::account_offset(index));
  u32& bucket = bucket_of(window, account.node, account.key);
  account.next = bucket;
  bucket = abi::account_offset(index);
}

// Without more memory the chains only get longer.
void grow_table(Window& window) {
  constexpr u32 kFirstBits = 8;
  const u32 count = window.header().accounts;
  if (window.account_buckets != nullptr && count < (1U << window.bucket_bits) / 2) return;
  const u32 bits = window.account_buckets != nullptr ? window.bucket_bits + 2 : kFirstBits;
  auto* buckets = static_cast<u32*>(allocate_private(sizeof(u32) << bits));
  if (buckets == nullptr) return;
  window.account_buckets = buckets;
  window.bucket_bits = bits;
  for (u32 index = 0; index < count; index++) link(window, index);
}

}  // namespace

bool reserve_accounts(Window& window, u32 count) {
  if (window.header().accounts + count > abi::kMaxAccounts) return false;
  const u64 end = abi::account_offset(window.header().accounts + count);
  if (end <= window.accounts_mapped_end) return true;
  const auto growth =
      static_cast<u32>(align_up(end - window.accounts_mapped_end + (end - TALLY_ACCOUNTS) / 8, 16 * kPage));
  if (!map_into_window(window, window.accounts_mapped_end, growth)) return false;
  window.accounts_mapped_end += growth;
  return true;
}

abi::Account* add_account(Window& window, const abi::Account& first) {
  const Lock lock;
  grow_table(window);
  if (window.account_buckets == nullptr || !reserve_accounts(window, 1)) {
    note_loss();
    return nullptr;
  }
  const u32 index = window.header().accounts;
  auto& account = window.get<abi::Account>(abi::account_offset(index)) = first;
  link(window, index);
  publish(window.header().accounts, index + 1);
  return &account;
}

u32 block_of_copy(u64 address) {
  const Module* module = known_module_at(address);
  if (module == nullptr || !module->is_in_copy(address)) return 0;
  const abi::Position position = abi::find_copy(module->graph(), module->offset_of(address));
  return position ? module->area + position.block : 0;
}

}  // namespace tally::runtime

// Finds and makes a window's abi::Accounts.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

inline u32& bucket_of(const Window& window, u32 node, u64 key) {
  return window.account_buckets[(key + (u64{node} << 26)) * kMixIncrement >> (64 - window.bucket_bits)];
}

// Null if there is none yet.
inline abi::Account* find_account(const Window& window, abi::Account::Kind kind, u32 node, u64 key) {
  for (u32 offset = window.account_buckets != nullptr ? bucket_of(window, node, key) : 0; offset != 0;) {
    auto& account = window.get<abi::Account>(offset);
    if (account.key == key && account.node == node && account.kind == kind) return &account;
    offset = account.next;
  }
  return nullptr;
}

// Makes sure that this many more can be added with no system call. The caller holds the Lock.
bool reserve_accounts(Window& window, u32 count);

// Adds one with the node, key, kind and place of `first`. Null if there is no room for it. This takes the Lock.
abi::Account* add_account(Window& window, const abi::Account& first);

// For Account::block: the block whose copy holds this address.
u32 block_of_copy(u64 address);

}  // namespace tally::runtime

// The recorder's socket, and the connections through which processes ask it.
#pragma once

#include <poll.h>

#include <list>

#include "native/record/service.h"

namespace tally::record {

class Listener {
 public:
  explicit Listener(Service& service);

  const abi::RecorderAddress& address() const { return address_; }
  void add_descriptors(std::vector<pollfd>& descriptors);
  // `descriptors` have been polled. With `retries`, the questions that had to wait are asked again. Returns whether any
  // new one has come.
  bool serve(std::span<const pollfd> descriptors, bool retries);

 private:
  struct Connection {
    Descriptor socket;
    bool is_trusted = false;
    std::optional<Question> waiting;
    size_t polled_at = 0;  // 0 if it has not been
  };

  void accept_connections();
  // These two return whether the connection stays open.
  bool receive(Connection& connection);
  bool try_to_answer(Connection& connection);

  Service& service_;
  abi::RecorderAddress address_{};
  Descriptor listener_;
  size_t listener_polled_at_ = 0;
  std::list<Connection> connections_;
  u64 questions_ = 0;
};

}  // namespace tally::record

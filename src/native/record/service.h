// The recorder's side of abi/protocol.h: hands out rewritten files, and the region, to the processes that ask.
#pragma once

#include <poll.h>

#include <list>
#include <set>

#include "native/abi/protocol.h"
#include "native/record/programs.h"

namespace tally::record {

class Service {
 public:
  Service(Programs& programs, int region);

  // The other end of a connection for the first program, which must have it open when it starts.
  Descriptor expect_start(const Prepared& program, const std::string& name, u64 signal_mask);

  void add_descriptors(std::vector<pollfd>& descriptors) const;
  // Answers every request that is waiting.
  void serve();
  // The command has ended, so programs that are started from now on run natively.
  void start_no_more_programs() { is_closing_ = true; }
  // Whether a process is between two programs, and so has no ledger.
  bool expects_start() const;

 private:
  struct Connection {
    Descriptor socket;
    bool is_trusted = false;
    Prepared program;
    abi::Launch launch{};
  };

  // False once the connection is done with.
  bool serve(Connection& connection);
  // Returns the file to send along, if any.
  Descriptor answer(Connection& connection, const abi::Request& request, int file, abi::Answer& reply);

  Programs& programs_;
  int region_;
  abi::RecorderAddress address_{};
  Descriptor listener_;
  std::list<Connection> connections_;
  std::set<std::string> warnings_;
  bool is_closing_ = false;
};

}  // namespace tally::record

// The packets that go to and from the recorder's socket, with the open files that travel in them.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <span>
#include <string>
#include <vector>

#include "base/support/file.h"

namespace tally::record {

constexpr std::string_view kSocketPrefix = "tally-";

// In the abstract namespace, padded with zeros as the runtime does it.
class SocketName {
 public:
  explicit SocketName(std::string_view name);
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  static socklen_t size();

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
};

// The process that made the other end.
ucred peer_of(int socket);

struct Packet {
  ssize_t size = 0;  // as recvmsg gives it
  std::string text;  // what follows the fixed part
  std::vector<Descriptor> files;
  pid_t sender = 0;  // if the socket asks for senders
};

// Neither of these waits.
Packet receive_packet(int socket, std::span<u8> fixed);
void send_packet(int socket, Bytes fixed, std::string_view text, std::span<const Descriptor> files);

}  // namespace tally::record

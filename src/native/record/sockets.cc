#include "native/record/sockets.h"

#include <algorithm>

#include "native/abi/protocol.h"

namespace tally::record {
namespace {

constexpr size_t kNameSize = sizeof(abi::RecorderAddress::name);

struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(abi::kMaxFiles * sizeof(int))] = {};
};

}  // namespace

SocketName::SocketName(std::string_view name) { name.copy(address_.sun_path + 1, kNameSize); }

socklen_t SocketName::size() { return sizeof(sa_family_t) + 1 + kNameSize; }

ucred peer_of(int socket) {
  ucred peer{0, ~uid_t{0}, ~gid_t{0}};
  socklen_t length = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length);
  return peer;
}

Packet receive_packet(int socket, std::span<u8> fixed) {
  char text[abi::kMaxPath];
  iovec parts[] = {{fixed.data(), fixed.size()}, {text, sizeof text}};
  Control control;
  msghdr message{
      .msg_iov = parts, .msg_iovlen = 2, .msg_control = control.bytes, .msg_controllen = sizeof control.bytes};
  Packet packet{recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)};
  if (packet.size <= 0) return packet;
  packet.text.assign(text, std::max<size_t>(packet.size, fixed.size()) - fixed.size());
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    const std::span words(reinterpret_cast<const int*>(CMSG_DATA(header)),
                          (header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (header->cmsg_type == SCM_CREDENTIALS) packet.sender = words[0];
    if (header->cmsg_type != SCM_RIGHTS) continue;
    for (const int file : words) packet.files.emplace_back(file);
  }
  return packet;
}

void send_packet(int socket, Bytes fixed, std::string_view text, std::span<const Descriptor> files) {
  iovec parts[] = {{const_cast<u8*>(fixed.data()), fixed.size()}, {const_cast<char*>(text.data()), text.size()}};
  Control control;
  msghdr message{.msg_iov = parts, .msg_iovlen = 2};
  if (!files.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(files.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::ranges::transform(files, reinterpret_cast<int*>(CMSG_DATA(header)), &Descriptor::get);
  }
  sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace tally::record

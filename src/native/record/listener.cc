#include "native/record/listener.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/support/error.h"
#include "native/record/sockets.h"

namespace tally::record {
namespace {

// The kernel then says who sent each packet, by the number that this process knows it by.
void ask_for_senders(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
}

void send_reply(int socket, const Reply& reply) {
  const bool has_paths = reply.answer.verdict == abi::Answer::rewritten || reply.answer.verdict == abi::Answer::refused;
  send_packet(
      socket,
      {reinterpret_cast<const u8*>(&reply.answer), has_paths ? sizeof reply.answer : offsetof(abi::Answer, originals)},
      "", reply.files);
}

}  // namespace

Listener::Listener(Service& service)
    : service_(service), listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  u64 random[2] = {};
  if (getrandom(random, sizeof random, 0) != sizeof random) fail_with_errno("cannot get random bytes");
  copy_text(fmt::format("{}{:016x}", kSocketPrefix, random[0]), address_.name);
  address_.secret = random[1];
  ask_for_senders(listener_.get());
  if (bind(listener_.get(), SocketName(address_.name).get(), SocketName::size()) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    fail_with_errno("cannot open a socket for the recorded processes");
  }
}

void Listener::add_descriptors(std::vector<pollfd>& descriptors) {
  listener_polled_at_ = descriptors.size();
  descriptors.push_back({listener_.get(), POLLIN, 0});
  for (Connection& connection : connections_) {
    connection.polled_at = descriptors.size();
    descriptors.push_back({connection.socket.get(), POLLIN, 0});
  }
}

// Anyone can connect, and then say nothing. Such connections must not use up the recorder's descriptors, but a recorded
// process on a busy machine can also be slow to speak: so the limit is high, and it is the oldest that goes.
void Listener::accept_connections() {
  constexpr ptrdiff_t kMaxSilent = 512;
  constexpr int kAtOnce = 16;
  for (int i = 0; i < kAtOnce; i++) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) break;
    connections_.emplace_back(std::move(socket));
  }
  for (ptrdiff_t silent = std::ranges::count(connections_, false, &Connection::is_trusted); silent > kMaxSilent;
       silent--) {
    connections_.erase(std::ranges::find(connections_, false, &Connection::is_trusted));
  }
}

bool Listener::serve(std::span<const pollfd> descriptors, bool retries) {
  const u64 before = questions_;
  if (descriptors[listener_polled_at_].revents != 0) accept_connections();
  for (auto next = connections_.begin(); next != connections_.end();) {
    const bool has_news = next->polled_at == 0 || descriptors[next->polled_at].revents != 0;
    // A process that waits says nothing more, unless it has given up.
    const bool stays = next->waiting ? !has_news && (!retries || try_to_answer(*next)) : !has_news || receive(*next);
    next = stays ? std::next(next) : connections_.erase(next);
  }
  return questions_ != before;
}

bool Listener::receive(Connection& connection) {
  abi::Request request{};
  Packet packet = receive_packet(connection.socket.get(), {reinterpret_cast<u8*>(&request), sizeof request});
  if (packet.size < 0 && errno == EAGAIN) return true;
  const ucred peer = peer_of(connection.socket.get());
  const bool is_control = request.kind == abi::Request::control;
  connection.is_trusted = packet.size >= static_cast<ssize_t>(sizeof request) &&
                          (is_control ? peer.uid == geteuid() : request.secret == address_.secret);
  if (!connection.is_trusted) return false;
  questions_++;
  // A packet that was sent before the recorder asked for senders has none.
  Question question{request, std::move(packet.text), std::move(packet.files),
                    packet.sender != 0 ? packet.sender : peer.pid, is_control};
  if (question.request.kind != abi::Request::connection) {
    connection.waiting = std::move(question);
    return try_to_answer(connection);
  }
  for (Descriptor& socket : question.files) {
    ask_for_senders(socket.get());
    connections_.emplace_back(std::move(socket), true);
  }
  return true;
}

bool Listener::try_to_answer(Connection& connection) {
  std::optional<Reply> reply = service_.answer(*connection.waiting);
  if (reply) send_reply(connection.socket.get(), *reply);
  return !reply;
}

}  // namespace tally::record

#include "native/record/listener.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

#include "base/support/error.h"

namespace tally::record {
namespace {

struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(abi::kMaxFiles * sizeof(int))] = {};
};

// The kernel then says who sent each packet, by the number that this process knows it by.
void ask_for_senders(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
}

ssize_t receive_question(int socket, Question& question) {
  char path[abi::kMaxPath];
  iovec parts[] = {{&question.request, sizeof question.request}, {path, sizeof path}};
  Control control;
  msghdr message{
      .msg_iov = parts, .msg_iovlen = 2, .msg_control = control.bytes, .msg_controllen = sizeof control.bytes};
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size <= 0) return size;
  question.path.assign(path, std::max<size_t>(size, sizeof question.request) - sizeof question.request);
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    const std::span words(reinterpret_cast<const int*>(CMSG_DATA(header)),
                          (header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (header->cmsg_type == SCM_CREDENTIALS) question.sender = words[0];
    if (header->cmsg_type != SCM_RIGHTS) continue;
    for (const int file : words) question.files.emplace_back(file);
  }
  return size;
}

void send_reply(int socket, Reply& reply) {
  const bool has_paths = reply.answer.verdict == abi::Answer::rewritten;
  iovec part{&reply.answer, has_paths ? sizeof reply.answer : offsetof(abi::Answer, originals)};
  Control control;
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  if (!reply.files.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(reply.files.size() * sizeof(int));
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(reply.files.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::ranges::transform(reply.files, reinterpret_cast<int*>(CMSG_DATA(header)), &Descriptor::get);
  }
  sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace

Listener::Listener(Service& service)
    : service_(service), listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  u64 random[2] = {};
  if (getrandom(random, sizeof random, 0) != sizeof random) fail_with_errno("cannot get random bytes");
  copy_text(fmt::format("tally-{:016x}", random[0]), address_.name);
  address_.secret = random[1];
  sockaddr_un address{.sun_family = AF_UNIX};
  std::memcpy(address.sun_path + 1, address_.name, sizeof address_.name);
  ask_for_senders(listener_.get());
  if (bind(listener_.get(), reinterpret_cast<sockaddr*>(&address),
           sizeof address.sun_family + 1 + sizeof address_.name) != 0 ||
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
  Question question;
  const ssize_t size = receive_question(connection.socket.get(), question);
  if (size < 0 && errno == EAGAIN) return true;
  connection.is_trusted =
      size >= static_cast<ssize_t>(sizeof question.request) && question.request.secret == address_.secret;
  if (!connection.is_trusted) return false;
  questions_++;
  // A packet that was sent before the recorder asked for senders has none.
  if (ucred peer{}; question.sender == 0) {
    socklen_t length = sizeof peer;
    getsockopt(connection.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
    question.sender = peer.pid;
  }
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

#include "native/record/service.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

#include "base/support/error.h"

namespace tally::record {
namespace {

template <size_t kSize>
void copy_text(std::string_view text, char (&to)[kSize]) {
  to[text.copy(to, kSize - 1)] = '\0';
}

// One packet, with room for one descriptor.
class Packet {
 public:
  Packet(void* data, size_t size) : part_{data, size} {}

  ssize_t receive(int socket, Descriptor& file, pid_t& sender) {
    msghdr message{.msg_iov = &part_, .msg_iovlen = 1, .msg_control = control_, .msg_controllen = sizeof control_};
    const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    for (cmsghdr* header = size > 0 ? CMSG_FIRSTHDR(&message) : nullptr; header != nullptr;
         header = CMSG_NXTHDR(&message, header)) {
      int first_word = 0;
      std::memcpy(&first_word, CMSG_DATA(header), sizeof first_word);
      if (header->cmsg_type == SCM_RIGHTS) file = Descriptor(first_word);
      if (header->cmsg_type == SCM_CREDENTIALS) sender = first_word;
    }
    return size;
  }

  void send(int socket, int file) {
    msghdr message{.msg_iov = &part_, .msg_iovlen = 1};
    if (file >= 0) {
      message.msg_control = control_;
      message.msg_controllen = CMSG_SPACE(sizeof file);
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      *header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(header), &file, sizeof file);
    }
    sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

 private:
  iovec part_;
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))] = {};
};

// The kernel then says who sent each packet, by the number that this process knows it by.
void ask_for_senders(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
}

}  // namespace

Service::Service(Programs& programs, int region)
    : programs_(programs),
      region_(region),
      listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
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

Descriptor Service::expect_start(const Prepared& program, const std::string& name, u64 signal_mask) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    fail_with_errno("cannot open a socket for the program");
  Connection& connection = connections_.emplace_back(Descriptor(ends[0]), true, program);
  ask_for_senders(ends[0]);
  connection.launch.signal_mask = signal_mask;
  copy_text(name, connection.launch.name);
  return Descriptor(ends[1]);
}

void Service::add_descriptors(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN, 0});
  for (const Connection& connection : connections_) descriptors.push_back({connection.socket.get(), POLLIN, 0});
}

bool Service::expects_start() const {
  return std::ranges::any_of(connections_,
                             [](const Connection& connection) { return !connection.program.rewritten.empty(); });
}

void Service::serve() {
  while (Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    connections_.emplace_back(std::move(socket));
  connections_.remove_if([this](Connection& connection) { return !serve(connection); });
}

bool Service::serve(Connection& connection) {
  abi::Request request;
  Descriptor file;
  pid_t sender = 0;
  const ssize_t size = Packet(&request, sizeof request).receive(connection.socket.get(), file, sender);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return true;
  connection.is_trusted = size == sizeof request && (connection.is_trusted || request.secret == address_.secret);
  if (!connection.is_trusted) return false;
  request.launch.name[abi::kMaxPath - 1] = '\0';

  abi::Answer reply{.outer_pid = static_cast<u32>(sender)};
  Descriptor attached;
  try {
    attached = answer(connection, request, file.get(), reply);
  } catch (const Error& error) {
    // The program is running, and must not suffer for it.
    if (warnings_.insert(error.what()).second) warn("{}", error.what());
    if (request.kind == abi::Request::program) programs_.note_native(request.launch.name, error.what());
  }
  Packet(&reply, sizeof reply)
      .send(connection.socket.get(), request.kind == abi::Request::started ? region_ : attached.get());
  return true;
}

Descriptor Service::answer(Connection& connection, const abi::Request& request, int file, abi::Answer& reply) {
  switch (request.kind) {
    case abi::Request::library: {
      const Prepared library = programs_.prepare_library(file);
      copy_text(library.original, reply.path);
      return Descriptor(library.rewritten.empty() ? -1 : open(library.rewritten.c_str(), O_RDONLY | O_CLOEXEC));
    }
    case abi::Request::program:
      if (is_closing_) {
        programs_.note_native(request.launch.name, "the command had ended; --wait-for-children waits for such");
        break;
      }
      connection.program = programs_.prepare_program(file);
      connection.launch = request.launch;
      reply.is_rewritten = connection.program.rewritten.empty() ? 0 : 1;
      copy_text(connection.program.rewritten, reply.path);
      break;
    case abi::Request::started:
      reply.recorder = address_;
      reply.launch = connection.launch;
      copy_text(connection.program.original, reply.path);
      copy_text(connection.program.interpreter, reply.interpreter);
      break;
    case abi::Request::not_started:
      programs_.note_native(
          connection.program.original.empty() ? request.launch.name : connection.program.original,
          connection.program.original.empty() ? "it cannot be read" : "its parent cannot reach tally's cache");
      break;
  }
  return {};
}

}  // namespace tally::record

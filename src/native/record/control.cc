#include "native/record/control.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "base/support/error.h"
#include "native/record/sockets.h"

namespace tally::record {
namespace {

// The kernel lists each socket's name with an @ for every zero.
std::set<std::string> recorders_names() {
  const MappedFile table("/proc/net/unix");
  const std::string start = fmt::format(" @{}", kSocketPrefix);
  std::set<std::string> names;
  for (std::string_view rest = to_text(table.bytes()); rest.find(start) != std::string_view::npos;) {
    rest.remove_prefix(rest.find(start) + 2);
    names.emplace(rest.substr(0, rest.find_first_of("@\n")));
  }
  return names;
}

Descriptor connect_if_own(const std::string& name) {
  Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const SocketName address(name);
  const bool is_own =
      connect(connection.get(), address.get(), address.size()) == 0 && peer_of(connection.get()).uid == geteuid();
  return is_own ? std::move(connection) : Descriptor();
}

}  // namespace

std::vector<MappedFile> control(const ControlRequest& given) {
  std::vector<MappedFile> results;
  for (const std::string& name : recorders_names()) {
    const Descriptor connection = connect_if_own(name);
    if (!connection) continue;
    const abi::Request request{.kind = abi::Request::control,
                               .step = given.step,
                               .is_for_stand_in = given.is_for_stand_in,
                               .process = given.process};
    send_packet(connection.get(), {reinterpret_cast<const u8*>(&request), sizeof request}, given.name, {});
    pollfd readable{connection.get(), POLLIN, 0};
    while (poll(&readable, 1, -1) < 0 && errno == EINTR) {
    }
    abi::Answer answer{};
    const Packet packet = receive_packet(connection.get(), {reinterpret_cast<u8*>(&answer), sizeof answer});
    const char* reason = answer.originals[0].path;
    if (answer.verdict == abi::Answer::refused) fail("{}", std::string_view(reason, strnlen(reason, abi::kMaxPath)));
    if (answer.verdict != abi::Answer::done) continue;
    results.push_back(packet.files.empty() ? MappedFile() : MappedFile(packet.files[0].get(), "the recorder's answer"));
  }
  return results;
}

}  // namespace tally::record

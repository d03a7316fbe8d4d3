#include "native/record/control.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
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

std::vector<Descriptor> ask_all(const ControlRequest& given) {
  const abi::Request request{.kind = abi::Request::control,
                             .step = given.step,
                             .is_for_stand_in = given.is_for_stand_in,
                             .process = given.process};
  std::vector<Descriptor> connections;
  for (const std::string& name : recorders_names()) {
    Descriptor connection = connect_if_own(name);
    if (!connection) continue;
    send_packet(connection.get(), {reinterpret_cast<const u8*>(&request), sizeof request}, given.name, {});
    connections.push_back(std::move(connection));
  }
  return connections;
}

Descriptor take_first_readable(std::vector<Descriptor>& connections) {
  std::vector<pollfd> waiting;
  waiting.reserve(connections.size());
  for (const Descriptor& connection : connections) waiting.push_back({connection.get(), POLLIN, 0});
  while (poll(waiting.data(), waiting.size(), -1) < 0) {
    if (errno != EINTR) fail_with_errno("cannot wait for a recorder");
  }
  const auto ready = std::ranges::find_if(waiting, [](const pollfd& entry) { return entry.revents != 0; });
  const auto place = connections.begin() + (ready - waiting.begin());
  Descriptor connection = std::move(*place);
  connections.erase(place);
  return connection;
}

}  // namespace

std::vector<MappedFile> control(const ControlRequest& request) {
  std::vector<MappedFile> results;
  // The other recordings may be stopped, so none is waited for once the process's own has answered.
  std::vector<Descriptor> connections = ask_all(request);
  while (!connections.empty() && (request.process == 0 || results.empty())) {
    const Descriptor connection = take_first_readable(connections);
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

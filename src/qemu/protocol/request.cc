#include "qemu/protocol/request.h"

#include "base/support/file.h"

namespace tally::guest {
namespace {

constexpr const char* kName = "/request";

}  // namespace

void write_request(const Request& request, const std::string& folder) {
  ByteWriter out;
  out.write(request.numbers);
  out.c_string(request.from);
  out.c_string(request.until);
  for (const GuestFile& file : request.files) {
    out.c_string(file.path);
    out.write(file.load_address);
  }
  OutputFile file(folder + kName);
  file.write(out.bytes());
  file.commit();
}

Request read_request(const std::string& folder) {
  const MappedFile file(folder + kName);
  ByteReader in(file.bytes(), "the request to the plugin");
  Request request{in.read<Request::Numbers>(), std::string(in.c_string()), std::string(in.c_string())};
  while (!in.at_end()) request.files.push_back({std::string(in.c_string()), in.read<std::optional<u64>>()});
  return request;
}

}  // namespace tally::guest

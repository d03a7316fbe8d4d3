#include "native/solve/process_view.h"

#include <algorithm>
#include <set>

namespace tally::solve {
namespace {

template <typename Row>
std::vector<Row> rows_of(Bytes bytes) {
  std::vector<Row> rows(bytes.size() / sizeof(Row));
  std::copy_n(bytes.begin(), rows.size() * sizeof(Row), reinterpret_cast<u8*>(rows.data()));
  return rows;
}

std::vector<Code> code_of(Bytes bytes, const std::string& name) {
  std::vector<Code> code;
  while (bytes.size() >= sizeof(abi::CodeRecord)) {
    const auto record = ByteReader(bytes, name).read<abi::CodeRecord>();
    if (record.size <= sizeof record) fail_damaged(name);
    // The process was appending it.
    if (record.size > bytes.size()) break;
    const std::string_view path = to_text(bytes.first(record.size).subspan(sizeof record));
    code.push_back({record, std::string(path.substr(0, path.find('\0')))});
    bytes = bytes.subspan(record.size);
  }
  return code;
}

}  // namespace

ProcessView::ProcessView(const CounterSource& source, u32 page)
    : record(source.read<abi::ProcessRecord>(page * abi::kPageSize)) {
  const auto read = [&](abi::List list) { return source.read_bytes(list.page * abi::kPageSize, list.size); };
  code = code_of(read(record.code), source.name());
  notes = rows_of<abi::Note>(read(record.notes));
  command = split_at_zeros(read(record.command));
  for (const abi::Extent& extent : rows_of<abi::Extent>(read(record.extents))) windows[extent.window].push_back(extent);
}

std::vector<u32> list_processes(const CounterSource& source) {
  std::vector<u32> pages;
  std::set<u32> seen;
  for (u32 page = source.read<abi::FileHeader>(0).last_process; page != 0;
       page = source.read<abi::ProcessRecord>(page * abi::kPageSize).previous) {
    if (!seen.insert(page).second) fail_damaged(source.name());
    pages.push_back(page);
  }
  std::ranges::reverse(pages);
  return pages;
}

std::vector<std::string> split_at_zeros(Bytes words) {
  std::vector<std::string> result;
  for (std::string_view rest = to_text(words); !rest.empty();
       rest.remove_prefix(std::min(result.back().size() + 1, rest.size()))) {
    result.emplace_back(rest.substr(0, rest.find('\0')));
  }
  return result;
}

}  // namespace tally::solve

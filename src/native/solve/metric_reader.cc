#include "native/solve/metric_reader.h"

#include <fmt/core.h>

#include <map>

#include "base/support/file.h"
#include "base/support/hash.h"
#include "native/abi/position.h"
#include "native/solve/model_metrics.h"
#include "profile/model/metrics.h"

namespace tally::solve {
namespace {

using abi::Account;

std::string system_call_name(u32 number) {
  static const std::map<u32, std::string_view> kNames = {
#include "system_calls.inc"
  };
  const auto found = kNames.find(number);
  return found != kNames.end() ? std::string(found->second) : fmt::format("syscall_{}", number);
}

}  // namespace

std::vector<Metric> metrics_for(const Measures& measures, u64 samples) {
  const abi::Settings& settings = measures.settings;
  std::vector<Metric> metrics = settings.simulates() ? model_metrics(settings.is_stand_in) : std::vector<Metric>();
  for (const KnownMetric& known : known_metrics()) {
    if (!(known.flag == "--time" && settings.is_timing()) && !(known.flag == "--heap" && settings.tracks_heap))
      continue;
    Metric& metric = metrics.emplace_back(known_metric(known.name));
    if (metric.kind != MetricKind::sampled) continue;
    metric.samples = samples;
    metric.is_per_function = !measures.samples_addresses;
  }
  return metrics;
}

void MetricReader::add(const Place& place, std::string_view metric, u64 value, std::string_view system_call) {
  if (value == 0 || place.flat.module == kNoModule) return;
  series_of(readings_.of(place.flat.module).series, metric, system_call).rows.push_back({place.flat.address, value});
  if (place.node.node == kNoNode) return;
  series_of(trees_.threads[place.node.thread].series, metric, system_call).rows.push_back({place.node.node, value});
}

MetricReader::Place MetricReader::place_of(const Account& account) const {
  Place place{{}, trees_.place_of(account.node)};
  const ProcessModules::Entry* entry = modules_.area_holding(account.block);
  if (entry == nullptr || account.block - entry->record.area >= entry->graph->blocks.size) {
    if (place.node.node != kNoNode) place.flat = trees_.threads[place.node.thread].stacks[place.node.node].frame;
    return place;
  }
  for (abi::Cursor cursor(*entry->graph, account.block - entry->record.area);
       !cursor.at_end() && cursor.done <= account.instruction; cursor.advance()) {
    place.flat = {entry->module, entry->graph->link_base + cursor.original};
  }
  return place;
}

MetricReader::Place MetricReader::place_of_time(Place place) const {
  if (!measures_.samples_addresses && place.node.node != kNoNode) {
    place.flat = trees_.threads[place.node.thread].stacks[place.node.node].frame;
  }
  return place;
}

void MetricReader::read_account(const Account& account, const abi::ProcessRecord& process, bool has_peak,
                                u64 unfinished_wait) {
  const abi::Settings& settings = measures_.settings;
  const Place place = place_of(account);
  if (account.kind == Account::system_call && settings.is_timing()) {
    const std::string name = system_call_name(account.number);
    add(place, "syscalls", account.values[Account::kCount], name);
    add(place, "syscall_errors", account.values[Account::kErrors], name);
    add(place_of_time(place), kCpuTime, account.values[Account::kCpu], name);
    add(place_of_time(place), "wait_ns", account.values[Account::kWait] + unfinished_wait, name);
  } else if (account.kind == Account::heap && settings.tracks_heap) {
    add(place, "allocations", account.values[Account::kAllocations]);
    add(place, "allocated_bytes", account.values[Account::kBytes]);
    add(place, "leaked_bytes", account.values[Account::kLive]);
    add(place, "peak_bytes", has_peak ? abi::bytes_at_peak(account, process.peak_number) : 0);
  } else if (account.kind == Account::model && settings.simulates()) {
    for (u32 i = 0; i < Account::kValues; i++)
      add(place, model_metric_name(i, settings.is_stand_in), account.values[i]);
  }
}

void MetricReader::read_accounts(const WindowView& window, const abi::Window& header, const abi::ProcessRecord& process,
                                 bool has_peak) {
  constexpr u32 kAtOnce = 4096;
  const u64 started = header.times.call_started;
  const u64 unfinished_wait = started != 0 && started < process.last_seen ? process.last_seen - started : 0;
  u32 count = std::min(header.accounts, abi::kMaxAccounts);
  // A running thread may have mapped more since the window was looked at.
  while (count > 0 && !window.is_mapped(abi::account_offset(count) - 1)) count--;
  std::vector<Account> accounts;
  for (u32 first = 0; first < count; first += kAtOnce) {
    accounts.resize(std::min(count - first, kAtOnce));
    window.read_into(abi::account_offset(first),
                     {reinterpret_cast<u8*>(accounts.data()), accounts.size() * sizeof(Account)});
    for (u32 i = 0; i < accounts.size(); i++) {
      read_account(accounts[i], process, has_peak,
                   abi::account_offset(first + i) == header.times.account ? unfinished_wait : 0);
    }
  }
}

void MetricReader::read_sample(const Sample& sample) {
  Place place = place_of_time({{}, trees_.place_of(sample.node)});
  if (sample.kind == abi::CodeRecord::counted) {
    const ProcessModules::Entry& code = modules_.code(sample.code);
    if (code.graph == nullptr) return;
    const auto offset = static_cast<u32>(sample.address);
    const abi::Position position =
        (code.graph->is_in_copy(offset) ? abi::find_copy : abi::find_original)(*code.graph, offset);
    if (!position) return;
    // Past a block's end lies the code that stands for its last instruction.
    for (abi::Cursor cursor(*code.graph, position.block); !cursor.at_end() && cursor.done <= position.done;
         cursor.advance()) {
      place.flat = {code.module, code.graph->link_base + cursor.original};
    }
  } else if (sample.kind != abi::CodeRecord::unknown) {
    const bool is_named = sample.kind == abi::CodeRecord::generated && !sample.name.empty();
    const ModuleId module = catalog_.uncounted(sample.kind, sample.name);
    // The address follows from the name, so that sums over processes keep the names apart.
    const Function function{
        is_named ? hash64(to_bytes(sample.name)) >> 17 : 0, 0,
        is_named ? sample.name : fmt::format("[uncounted code of {}]", base_name(catalog_[module].path))};
    readings_.of(module).sampled_functions.push_back(function);
    place.flat = {module, function.address};
    if (place.node.thread != kNoNode) {
      std::vector<StackNode>& stacks = trees_.threads[place.node.thread].stacks;
      stacks.push_back({place.flat, std::exchange(place.node.node, static_cast<u32>(stacks.size()))});
    }
  }
  add(place, kCpuTime, sample.cpu);
  add(place, "wait_ns", sample.wait);
}

}  // namespace tally::solve

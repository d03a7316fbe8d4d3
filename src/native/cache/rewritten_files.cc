#include "native/cache/rewritten_files.h"

#include <fmt/ranges.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "base/support/parallel.h"
#include "base/support/text.h"
#include "native/abi/rewritten_file.h"
#include "native/rewrite/wishes.h"

namespace tally::cache {
namespace {

// tally's own notes, which hold its build id: any change to it may change what it generates.
const std::string& tool_identity() {
  static const std::string identity = [] {
    std::string notes = TALLY_VERSION;
    const auto add_notes = [](dl_phdr_info* info, size_t, void* out) {
      for (const Elf64_Phdr& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
        if (segment.p_type != PT_NOTE) continue;
        static_cast<std::string*>(out)->append(reinterpret_cast<const char*>(info->dlpi_addr + segment.p_vaddr),
                                               segment.p_memsz);
      }
      return 1;
    };
    dl_iterate_phdr(add_notes, &notes);
    return notes;
  }();
  return identity;
}

std::string key_for(const std::string& hash, std::string_view kind) {
  return content_hash(to_bytes(fmt::format("{} {} {}", hash, kind, tool_identity())));
}

std::string tuned(const std::string& key) { return key + ".tuned"; }

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return status;
}

}  // namespace

OriginalFile RewrittenFiles::identify(Descriptor file) {
  const struct stat status = status_of(file);
  OriginalFile original{path_of(file), status.st_dev, status.st_ino};
  original.content_hash = store_.content_hash_of(file.get(), original.path);
  const std::string memo = key_for(original.content_hash, "wishes");
  const std::string known = store_.recall(memo);
  original.wishes = known.empty() ? rewrite::wishes_of(MappedFile(file.get(), original.path).bytes())
                                  : std::strtoul(known.c_str(), nullptr, 10);
  if (known.empty()) store_.remember(memo, std::to_string(original.wishes));
  original.file = std::make_shared<Descriptor>(std::move(file));
  return original;
}

Descriptor RewrittenFiles::find(const Task& task) {
  if (!originals_.contains(task.content_hash)) {
    // Reports need it once the program has been rebuilt.
    const Descriptor original = store_.find_original(task.content_hash);
    if (!original) return {};
    originals_.emplace(task.content_hash, MappedFile(original.get(), task.name));
  }
  Descriptor file = tuning_ != Tuning::never ? store_.find(tuned(task.key)) : Descriptor();
  if (!file) file = store_.find(task.key);
  const u64 inode = status_of(file).st_ino;
  const std::scoped_lock lock(mutex_);
  if (!file || held_.contains(inode)) return file;
  const auto bytes = std::make_shared<MappedFile>(file.get(), task.name);
  const abi::Descriptor* descriptor = abi::find_descriptor(bytes->bytes());
  if (descriptor == nullptr) return {};
  held_[inode] = {task, bytes, descriptor};
  return file;
}

std::optional<Rewritten> RewrittenFiles::get(const OriginalFile& original, const abi::Style& style, bool is_counted) {
  const std::string kind =
      fmt::format("{} {} {}", is_counted, std::string_view(reinterpret_cast<const char*>(&style), sizeof style),
                  fmt::join(region_globs_, "\n"));
  const Task task{
      key_for(original.content_hash, kind), original.content_hash, original.path, style, is_counted, region_globs_};
  if (work_.contains(task.key)) return std::nullopt;
  const auto outcome = outcomes_.find(task.key);
  if (outcome != outcomes_.end() && outcome->second.kind != Outcome::done) return Rewritten{{}, outcome->second};
  if (Descriptor file = find(task)) {
    if (outcome != outcomes_.end()) outcomes_.erase(outcome);
    return Rewritten{std::move(file)};
  }
  if (outcome != outcomes_.end()) {
    return Rewritten{{}, {Outcome::cache_failed, "its rewritten file has vanished from the cache"}};
  }
  if (work_.size() >= thread_count()) return std::nullopt;
  const u64 size = original.file ? status_of(*original.file).st_size : 0;
  work_[task.key] = {
      std::make_unique<RewriterProcess>(task, original.file ? original.file->get() : -1),
      fmt::format("rewriting {} ({}); later runs take it from the cache", base_name(original.path), human_size(size)),
      std::chrono::steady_clock::now()};
  return std::nullopt;
}

void RewrittenFiles::add_descriptors(std::vector<pollfd>& descriptors) const {
  for (const auto& [key, work] : work_) descriptors.push_back({work.process->descriptor(), POLLIN, 0});
}

bool RewrittenFiles::finish_work() {
  bool has_finished = false;
  for (auto next = work_.begin(); next != work_.end();) {
    auto& [key, work] = *next;
    if (pollfd end{work.process->descriptor(), POLLIN, 0}; poll(&end, 1, 0) > 0) {
      outcomes_[key] = work.process->wait();
      next = work_.erase(next);
      has_finished = true;
      continue;
    }
    // A whole line that stays, since the program may be writing to the same terminal.
    if (!work.progress_line.empty() && std::chrono::steady_clock::now() - work.start > std::chrono::seconds(1) &&
        isatty(STDERR_FILENO) != 0) {
      tell_user(std::exchange(work.progress_line, ""));
    }
    ++next;
  }
  has_grown_ |= has_finished;
  return has_finished;
}

const RewrittenFiles::Held* RewrittenFiles::held(const abi::ModuleKey& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      held_, [&](const auto& row) { return row.second.task.is_counted && row.second.descriptor->key == key; });
  return found != held_.end() ? &found->second : nullptr;
}

std::shared_ptr<const abi::Graph> RewrittenFiles::graph_of(const abi::ModuleKey& key) const {
  const Held* entry = held(key);
  if (entry == nullptr) return nullptr;
  return {entry->file, &entry->descriptor->graph()};
}

const abi::Descriptor* RewrittenFiles::descriptor_of(const abi::ModuleKey& key) const {
  const Held* entry = held(key);
  return entry != nullptr ? entry->descriptor : nullptr;
}

void RewrittenFiles::tune(const abi::ModuleKey& key, std::span<const abi::BlockFrequency> run) {
  const Held* entry = held(key);
  if (entry == nullptr) return;
  Task task = entry->task;
  const std::string memo = task.key + ".untuned";
  task.key = tuned(task.key);
  // Of two recordings that add at the same moment, one may be lost.
  const auto add_up = [&](u64 amount) {
    amount += std::strtoull(store_.recall(memo).c_str(), nullptr, 10);
    store_.remember(memo, std::to_string(amount));
    return amount;
  };
  const std::vector<abi::BlockFrequency> frequencies =
      frequencies_to_tune_with(*entry->descriptor, run, tuning_, add_up);
  if (frequencies.empty()) return;
  store_.remember(memo, "0");
  if (tuning_ != Tuning::always) return rewrite_in_background(task, frequencies);
  has_grown_ = true;
  const Outcome outcome = RewriterProcess(task, -1, frequencies).wait();
  if (outcome.kind != Outcome::done) warn("cannot tune {}: {}", task.name, outcome.reason);
}

void RewrittenFiles::tidy() const {
  if (has_grown_) trim(store_.folder(), size_limit_);
}

}  // namespace tally::cache

#include "native/cache/rewritten_files.h"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "base/support/text.h"
#include "binary/store/cache_folder.h"

namespace tally::cache {
namespace {

// A file that is in use cannot be replaced, so each tuning has a name of its own.
constexpr u32 kMaxTunings = 4;

std::string key_after(u32 tunings, const std::string& key) {
  return tunings == 0 ? key : fmt::format("{}.{}.tuned", key, tunings);
}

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

// One line on a terminal, for as long as the work takes.
class Progress {
 public:
  Progress(std::string_view verb, const std::string& name, u64 size) : is_shown_(isatty(STDERR_FILENO) != 0) {
    if (is_shown_) fmt::print(stderr, "tally: {} {:.48} ({})...", verb, printable(base_name(name)), human_size(size));
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_shown_) std::fputs("\r\033[K", stderr);
  }

 private:
  bool is_shown_;
};

}  // namespace

std::string RewrittenFiles::key_for(const std::string& hash, const std::string& interpreter,
                                    std::string_view kind) const {
  return content_hash(
      to_bytes(fmt::format("{} {} {} {} {} {} {} {}", hash, kind, style_.has_stacks, style_.is_plain,
                           style_.has_foreign_libc, static_cast<int>(style_.returns), interpreter, tool_identity())));
}

Descriptor RewrittenFiles::write(const Held& entry, Bytes original, std::span<const abi::BlockHeat> heat,
                                 const std::string& key) {
  return store_.find_or_write(key, [&](OutputFile& out) {
    const Progress progress(heat.empty() ? "rewriting" : "tuning for the next run:", entry.name, original.size());
    store_.keep_original(entry.content_hash, original);
    const rewrite::Options options{style_, false, entry.interpreter, heat,
                                   [this](u32 size) { return store_.take_range(size, TALLY_LIBRARIES, TALLY_HEAP); }};
    rewrite::rewrite(original, options, out);
  });
}

Rewritten RewrittenFiles::get(int file, const std::string& name, const std::string& interpreter) {
  Held entry{.name = name, .content_hash = store_.content_hash_of(file, name), .interpreter = interpreter};
  entry.key = key_for(entry.content_hash, interpreter, "counting");
  if (const auto known = known_.find(entry.key); known != known_.end()) return known->second;

  entry.tunings = tuning_ == Tuning::never ? 0 : kMaxTunings;
  Descriptor rewritten;
  while (!(rewritten = store_.find(key_after(entry.tunings, entry.key))) && entry.tunings > 0) entry.tunings--;
  try {
    if (!rewritten) rewritten = write(entry, MappedFile(file, name).bytes(), {}, entry.key);
  } catch (const rewrite::Refusal& refusal) {
    return known_[entry.key] = {"", refusal.what()};
  }
  const std::string path = store_.path_of(key_after(entry.tunings, entry.key));
  entry.file = std::make_shared<MappedFile>(rewritten.get(), path);
  entry.descriptor = rewrite::find_descriptor(entry.file->bytes());
  if (entry.descriptor == nullptr) fail("{} is damaged; run `tally cache --clear`", path);
  held_.push_back(entry);
  return known_[entry.key] = {path, ""};
}

std::string RewrittenFiles::with_interpreter(int file, const std::string& name, const std::string& interpreter) {
  const std::string key = key_for(store_.content_hash_of(file, name), interpreter, "uncounted");
  const Descriptor copy = store_.find_or_write(key, [&](OutputFile& out) {
    rewrite::replace_interpreter(elf::File(MappedFile(file, name).bytes(), name), interpreter, out);
  });
  if (known_.try_emplace(key).second) held_.push_back({.file = std::make_shared<MappedFile>(copy.get(), name)});
  return store_.path_of(key);
}

const RewrittenFiles::Held* RewrittenFiles::find(const abi::ModuleKey& key) const {
  const auto found = std::ranges::find_if(
      held_, [&](const Held& entry) { return entry.descriptor != nullptr && entry.descriptor->key == key; });
  return found != held_.end() ? &*found : nullptr;
}

std::shared_ptr<const abi::Graph> RewrittenFiles::graph_of(const abi::ModuleKey& key) const {
  const Held* entry = find(key);
  if (entry == nullptr) return nullptr;
  return {entry->file, &entry->descriptor->graph()};
}

void RewrittenFiles::tune(const abi::ModuleKey& key, std::span<const abi::BlockHeat> run) {
  const Held* entry = find(key);
  // Every program names its loader's file, so that one stays as it is.
  if (entry == nullptr || entry->tunings == kMaxTunings || entry->descriptor->has(abi::kIsLoader)) return;
  const auto add_up = [&](u64 amount) { return store_.add_to_sum(key_after(entry->tunings, entry->key), amount); };
  const std::vector<abi::BlockHeat> heat = heat_to_tune_with(*entry->descriptor, run, tuning_, add_up);
  const Descriptor original(heat.empty() ? -1
                                         : open(cached_original(entry->content_hash).c_str(), O_RDONLY | O_CLOEXEC));
  if (original)
    write(*entry, MappedFile(original.get(), entry->name).bytes(), heat, key_after(entry->tunings + 1, entry->key));
}

void RewrittenFiles::close() {
  held_.clear();
  if (store_.has_grown()) trim(store_.folder(), size_limit_);
}

}  // namespace tally::cache

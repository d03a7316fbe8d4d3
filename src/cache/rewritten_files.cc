#include "cache/rewritten_files.h"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>

#include "support/cache_folder.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/text.h"

namespace tally::cache {
namespace {

constexpr const char* kTunedSuffix = ".tuned";
// Rewriting costs about as much as running each instruction a thousand times, and tuning saves a tenth of a run. It is
// meant for what is recorded again and again, so it need not pay at once.
constexpr u64 kRunsPerBlockWorthTuning = 500;
constexpr u64 kInstructionsWorthTuning = 50'000'000;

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

Descriptor RewrittenFiles::write(const Held& entry, Bytes original, std::span<const plan::BlockHeat> heat,
                                 const std::string& key) {
  return store_.find_or_write(key, [&](OutputFile& out) {
    const Progress progress(heat.empty() ? "rewriting" : "tuning for the next run:", entry.name, original.size());
    store_.keep_original(entry.content_hash, original);
    const rewrite::Options options{style_, false, entry.interpreter, heat,
                                   [this](u32 size) { return store_.place_area(size); }};
    rewrite::rewrite(original, options, out);
  });
}

Rewritten RewrittenFiles::get(int file, const std::string& name, const std::string& interpreter) {
  Held entry{.name = name, .content_hash = store_.content_hash_of(file, name), .interpreter = interpreter};
  entry.key = key_for(entry.content_hash, interpreter, "counting");
  if (const auto known = known_.find(entry.key); known != known_.end()) return known->second;

  Descriptor rewritten = may_tune_ ? store_.find(entry.key + kTunedSuffix) : Descriptor();
  entry.is_tuned = static_cast<bool>(rewritten);
  if (!rewritten) rewritten = store_.find(entry.key);
  try {
    if (!rewritten) rewritten = write(entry, MappedFile(file, name).bytes(), {}, entry.key);
  } catch (const rewrite::Refusal& refusal) {
    return known_[entry.key] = {"", refusal.what()};
  }
  const std::string path = store_.path_of(entry.key + (entry.is_tuned ? kTunedSuffix : ""));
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

void RewrittenFiles::tune(const abi::ModuleKey& key, u64 instructions, std::span<const plan::BlockHeat> heat) {
  const Held* entry = find(key);
  // Every program names its loader's file, so that one stays as it is.
  if (!may_tune_ || entry == nullptr || entry->is_tuned || entry->descriptor->has(abi::kIsLoader)) return;
  if (instructions <
      std::max(kInstructionsWorthTuning, kRunsPerBlockWorthTuning * entry->descriptor->graph().blocks.size))
    return;
  const Descriptor original(open(cached_original(entry->content_hash).c_str(), O_RDONLY | O_CLOEXEC));
  if (original) write(*entry, MappedFile(original.get(), entry->name).bytes(), heat, entry->key + kTunedSuffix);
}

void RewrittenFiles::close() {
  held_.clear();
  if (store_.has_grown()) trim(store_.folder(), size_limit_);
}

}  // namespace tally::cache

#include "native/record/programs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>

#include "base/support/error.h"
#include "base/support/text.h"
#include "binary/cfg/image.h"
#include "binary/elf/dynamic.h"
#include "native/abi/rewritten_file.h"
#include "native/rewrite/wishes.h"

namespace tally::record {
namespace {

using cache::Outcome;

std::string link_of(pid_t process, const char* name) {
  std::error_code none;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", process, name), none);
}

bool gains_privileges(int file, const Asker& asker) {
  struct stat status{};
  fstat(file, &status);
  return ((status.st_mode & S_ISUID) != 0 && status.st_uid != asker.user) ||
         ((~status.st_mode & (S_ISGID | S_IXGRP)) == 0 && status.st_gid != asker.group) ||
         (asker.user != 0 && fgetxattr(file, "security.capability", nullptr, 0) > 0);
}

// The loader opens libraries for other CPUs as it searches, and passes over them. A stand-alone copy counts by itself.
std::string why_not_for_rewriting(const cache::OriginalFile& file) {
  Elf64_Ehdr header{};
  abi::Trailer trailer{0, 0};
  struct stat status{};
  fstat(file.file->get(), &status);
  std::ignore = pread(file.file->get(), &trailer, sizeof trailer, status.st_size - static_cast<off_t>(sizeof trailer));
  std::ignore = pread(file.file->get(), &header, sizeof header, 0);
  if (header.e_ident[EI_CLASS] == ELFCLASS32) return "it is 32-bit code";
  if (header.e_machine != EM_X86_64) return "it is for another CPU";
  return abi::is_rewritten({reinterpret_cast<const u8*>(&trailer), sizeof trailer})
             ? "it was rewritten by tally already"
             : "";
}

bool is_c_library(std::string_view path) {
  const std::string_view name = base_name(path);
  return name.starts_with("libc.so") || name.starts_with("libc-2.") || name.starts_with("libpthread-2.");
}

void describe(const cache::OriginalFile& file, abi::Original& original) {
  original.device = file.device;
  original.inode = file.inode;
  copy_text(file.path, original.path);
}

}  // namespace

Asker::Asker(pid_t process) : pid(process), root(link_of(process, "root")) {
  if (root == "/") root.clear();
  char text[1024] = {};
  std::ignore = read(Descriptor(open(fmt::format("/proc/{}/status", pid).c_str(), O_RDONLY | O_CLOEXEC)).get(), text,
                     sizeof text - 1);
  if (const char* line = std::strstr(text, "\nTracerPid:")) {
    std::sscanf(line, " TracerPid: %d Uid: %*u %u %*u %*u Gid: %*u %u", &tracer, &user,
                &group);  // NOLINT(cert-err34-c)
  }
}

std::string Asker::absolute(const std::string& path) const {
  return std::filesystem::path(path.starts_with('/') ? root + path : link_of(pid, "cwd") + "/" + path)
      .lexically_normal();
}

Programs::Programs(const Options& options, cache::RewrittenFiles& files)
    : options_(options),
      files_(files),
      style_(options.style),
      own_wishes_(options.settings.trace || (!options.region_globs.empty() && !options.is_stand_in) ? u32{abi::kClock}
                                                                                                    : 0),
      heeded_wishes_(options.is_stand_in ? ~u32{abi::kClock} : ~u32{0}) {
  style_.has_stacks |= options.settings.trace || style_.tracks_heap || !options.region_globs.empty();
  if (options.data_cache.sets != 0) {
    style_.fetch_line_bits = std::countr_zero(options.fetch_cache.line);
    style_.data_line_bits = std::countr_zero(options.data_cache.line);
  }
  // Code that is left out may call anything, and leave its callers in any way.
  style_.has_foreign_libc = !options.excluded.empty();
}

std::optional<cache::Rewritten> Programs::rewrite(const cache::OriginalFile& file, const std::string& path,
                                                  u32 wishes) {
  const auto matches = [&](const std::string& glob) {
    return path_matches(glob, file.path) || path_matches(glob, path);
  };
  if (std::ranges::any_of(options_.excluded, matches))
    return cache::Rewritten{{}, {Outcome::refused, "it was left out by --exclude"}};
  return files_.get(file, rewrite::with_wishes(style_, wishes));
}

void Programs::leave_out(const cache::OriginalFile& file, const Outcome& outcome) {
  left_out_[file.path] = {outcome.reason, outcome.kind == Outcome::own_fault};
}

void Programs::note_uncounted_process(const std::string& path, const std::string& reason, bool is_own_fault) {
  left_out_.try_emplace(path, reason, is_own_fault);
  gaps_.add(GapKind::uncounted_process, fmt::format("{}, and whatever it started, since {}", path, reason));
}

std::string Programs::obstacle(const Program& program, const Asker& asker) const {
  if (is_closing_) return "the command had ended; --wait-for-children waits for such";
  // A debugger sets breakpoints in the original code, and knows only that.
  if (asker.tracer != 0 && asker.tracer != Asker(getpid()).tracer) return "it ran under a debugger or tracer";
  if (program.file.file == nullptr) return {};
  if (gains_privileges(program.file.file->get(), asker)) return "it is setuid, setgid or has capabilities";
  return why_not_for_rewriting(program.file);
}

std::optional<Reply> Programs::prepare_program(Program& program, const std::string& path, u32 wishes,
                                               const Asker& asker, bool is_child) {
  const auto run_as_it_is = [&](const std::string& reason, Outcome::Kind kind = Outcome::refused) {
    note_uncounted_process(program.file.path, reason, kind == Outcome::own_fault);
    return Reply();
  };
  if (const std::string reason = obstacle(program, asker); !reason.empty()) return run_as_it_is(reason);
  const auto matches = [&](const std::string& glob) { return glob_matches(glob, path); };
  if (is_child && std::ranges::any_of(options_.skipped, matches)) return Reply();
  wishes |= own_wishes_ | (program.file.wishes & heeded_wishes_);
  std::optional<cache::Rewritten> rewritten = rewrite(program.file, path, wishes);
  std::optional<cache::Rewritten> loader =
      program.loader ? rewrite(*program.loader, program.loader->path, wishes) : cache::Rewritten();
  if (!rewritten || !loader) return std::nullopt;
  for (const Outcome& outcome : {rewritten->outcome, loader->outcome}) {
    if (outcome.kind == Outcome::cache_failed) throw Error(outcome.reason);
  }
  if (program.loader && !loader->file) {
    return run_as_it_is(fmt::format("its loader {} is not counted: {}", program.loader->path, loader->outcome.reason),
                        loader->outcome.kind);
  }
  if (!rewritten->file) {
    const Outcome outcome = rewritten->outcome;
    if (!program.loader) return run_as_it_is(outcome.reason, outcome.kind);
    rewritten = files_.get(program.file, rewrite::with_wishes(style_, wishes), false);
    if (!rewritten) return std::nullopt;
    if (!rewritten->file) return run_as_it_is(outcome.reason, outcome.kind);
    leave_out(program.file, outcome);
  }

  if (const std::string link = asker.absolute(path);
      link != program.file.path && !link.starts_with("/proc/") && !link.starts_with("/dev/")) {
    other_paths_[program.file.path].insert(link);
  }
  struct stat status{};
  fstat(rewritten->file.get(), &status);
  program.rewritten_inode = status.st_ino;
  Reply reply{{abi::Answer::rewritten, wishes, program.loader.has_value(), static_cast<u32>(asker.root.size())}};
  describe(program.file, reply.answer.originals[0]);
  program.file.file = nullptr;
  reply.files.push_back(std::move(rewritten->file));
  if (!program.loader) return reply;
  describe(*program.loader, reply.answer.originals[1]);
  program.loader->file = nullptr;
  reply.files.push_back(std::move(loader->file));
  return reply;
}

std::optional<Reply> Programs::prepare_library(const cache::OriginalFile& library, const std::string& path,
                                               const abi::Request& request, pid_t asker) {
  const auto start_again = [&](u32 wish) { return Reply{{abi::Answer::start_again, request.wishes | wish}}; };
  if (!why_not_for_rewriting(library).empty()) return Reply();
  const u32 wishes = library.wishes & heeded_wishes_;
  if ((wishes & ~request.wishes) != 0 && request.can_start_again) return start_again(wishes);
  std::optional<cache::Rewritten> rewritten = rewrite(library, path, request.wishes | wishes);
  if (!rewritten) return std::nullopt;
  if (base_name(path) != base_name(library.path))
    other_paths_[library.path].insert(path.starts_with('/') ? path : Asker(asker).absolute(path));
  if (!rewritten->file) {
    const bool is_foreseen = rewrite::with_wishes(style_, request.wishes).has_foreign_libc;
    if (is_c_library(library.path) && !is_foreseen && request.can_start_again) return start_again(abi::kForeignLibc);
    if (rewritten->outcome.reason != cfg::kHoldsNoCode) leave_out(library, rewritten->outcome);
    return Reply();
  }
  Reply reply{{abi::Answer::rewritten}};
  describe(library, reply.answer.originals[0]);
  reply.files.push_back(std::move(rewritten->file));
  return reply;
}

void Programs::add_other_paths(Profile& profile) const {
  for (Module& module : profile.modules) {
    std::vector<std::string> paths = module.other_paths;
    paths.push_back(module.path);
    for (const std::string& path : paths) {
      const auto links = other_paths_.find(path);
      if (links != other_paths_.end())
        module.other_paths.insert(module.other_paths.end(), links->second.begin(), links->second.end());
    }
  }
}

}  // namespace tally::record

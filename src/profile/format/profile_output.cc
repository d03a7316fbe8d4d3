#include "profile/format/profile_output.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/support/error.h"
#include "base/support/process.h"
#include "profile/format/binary.h"

namespace tally {
namespace {

// About what the profile of a small program takes.
constexpr u64 kLeastRoom = 32 << 10;

// An empty file or an earlier profile may be both an argument and the output, as a script's own may.
void refuse_to_replace_an_argument(const std::string& path, std::vector<std::string> command) {
  const std::vector<u8> start = start_of_file(path);
  if (command.empty() || start.empty() || is_binary_profile(start)) return;
  command.push_back(find_program(command.front()).value_or(""));
  if (std::ranges::any_of(command, [&](const std::string& word) { return is_same_file(word, path); })) {
    fail("{} is part of the command, and the profile would replace it; give -o another name", path);
  }
}

}  // namespace

ProfileOutput::ProfileOutput(std::string path, const Options& options) : path_(std::move(path)) {
  refuse_to_replace_a_program(path_);
  refuse_to_replace_an_argument(path_, options.command);
  stream_.emplace(path_, kProfileMode);
  stream_->require_room(kLeastRoom);
  if (!stream_->is_stream()) {
    stream_.reset();
  } else if (options.is_rewritten && real_path(path_) != "/dev/null") {
    fail("{} is not a file, so it can take only one profile; leave out --interval, or give -o a file", path_);
  }
}

void ProfileOutput::write(const Profile& profile) {
  std::optional<OutputFile> file;
  OutputFile& out = stream_ ? *stream_ : file.emplace(path_, kProfileMode, OutputFile::Inputs::may_be_replaced);
  write_profile(profile, out);
  out.commit();
}

std::vector<u8> start_of_file(const std::string& path) {
  std::error_code error;
  if (path == "-" || !std::filesystem::is_regular_file(path, error)) return {};
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<u8> start(MappedFile::kStartSize);
  start.resize(std::max<ssize_t>(read(file.get(), start.data(), start.size()), 0));
  return start;
}

void refuse_to_replace_a_program(const std::string& path) {
  if (to_text(start_of_file(path)).starts_with(ELFMAG)) {
    fail("{} is a program or library, which the output would replace; give -o another name", path);
  }
}

}  // namespace tally

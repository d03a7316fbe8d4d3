#include "native/record/mailboxes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/support/error.h"

namespace tally::record {
namespace {

// The process could name any file here. It gets back only a path in the cache, which it must be able to open itself.
Descriptor open_file_of(pid_t process, int number, u64 inode) {
  const std::string link = fmt::format("/proc/{}/fd/{}", process, number);
  const Descriptor place(open(link.c_str(), O_PATH | O_CLOEXEC));
  struct stat status{};
  if (fstat(place.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_ino != inode) return {};
  return Descriptor(open(fmt::format("/proc/self/fd/{}", place.get()).c_str(), O_RDONLY | O_CLOEXEC));
}

void serve(const CounterFile& file, u32 page, Service& service) {
  const SharedPages pages(file.descriptor(), page * abi::kPageSize, sizeof(abi::Mailbox));
  auto& mailbox = pages.at<abi::Mailbox>();
  Question question{mailbox.request, {mailbox.name, strnlen(mailbox.name, sizeof mailbox.name)}};
  question.request.serial = file.serial();
  question.request.shares_file = true;
  question.sender = static_cast<pid_t>(mailbox.pid != 0 ? mailbox.pid : file.owner.id);
  for (u32 i = 0; i < abi::kMaxFiles && mailbox.files[i] >= 0; i++) {
    question.files.push_back(open_file_of(question.sender, mailbox.files[i], mailbox.inodes[i]));
  }
  const std::optional<Reply> reply = service.answer(question);
  if (!reply) return;
  mailbox.answer = reply->answer;
  for (u32 i = 0; i < abi::kMaxFiles; i++)
    copy_text(i < reply->files.size() ? path_of(reply->files[i]) : "", mailbox.paths[i]);
  __atomic_store_n(reinterpret_cast<u32*>(&mailbox.state), abi::Mailbox::answered, __ATOMIC_RELEASE);
}

void look_at(const CounterFile& file, Service& service) {
  const solve::CounterSource& source = file.source();
  const u32 looks = source.read<abi::FileHeader>(0).looks + 1;
  std::ignore = pwrite(file.descriptor(), &looks, sizeof looks, offsetof(abi::FileHeader, looks));
  for (const u32 process : solve::list_processes(source)) {
    const u32 page = source.read<abi::ProcessRecord>(process * abi::kPageSize).mailbox;
    if (page == 0 || page * abi::kPageSize + sizeof(abi::Mailbox) > source.size()) continue;
    if (source.read<abi::Mailbox::State>(page * abi::kPageSize) == abi::Mailbox::asked) serve(file, page, service);
  }
}

}  // namespace

bool serve_mailboxes(const CounterFiles& files, Service& service) {
  std::vector<std::shared_ptr<CounterFile>> with_mailboxes;
  for (const auto& [serial, file] : files.in_use()) {
    if (file->has_mailboxes) with_mailboxes.push_back(file);
  }
  for (const std::shared_ptr<CounterFile>& file : with_mailboxes) {
    try {
      look_at(*file, service);
    } catch (const Error&) {
      // The process has scribbled on its file, which its profile will say.
      file->has_mailboxes = false;
    }
  }
  return !with_mailboxes.empty();
}

}  // namespace tally::record

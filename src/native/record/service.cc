#include "native/record/service.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/support/error.h"

namespace tally::record {
namespace {

using abi::Request;

// The answer is a copy of the file, so the process must show that it can read the file itself.
bool is_readable_file(const Descriptor& file) {
  struct stat status{};
  const int flags = fcntl(file.get(), F_GETFL);
  return (flags & O_PATH) == 0 && (flags & O_ACCMODE) != O_WRONLY && fstat(file.get(), &status) == 0 &&
         S_ISREG(status.st_mode);
}

bool is_running_file(const Descriptor& file, const CounterFile* askers) {
  struct stat status{};
  return askers != nullptr && fstat(file.get(), &status) == 0 &&
         status.st_ino == askers->owner.program->rewritten_inode &&
         path_of(file).find(abi::kCacheSubfolder) != std::string::npos;
}

const char* obstacle_text(Request::Obstacle obstacle) {
  return obstacle == Request::unreadable ? "it cannot be read"
         : obstacle == Request::sandbox  ? "its sandbox forbids what tally needs to start it"
                                         : "the system did not let its rewritten file run";
}

Reply reply_with(Descriptor file) {
  Reply reply;
  if (file) reply.files.push_back(std::move(file));
  return reply;
}

}  // namespace

Program Service::identify_program(Question& question, const CounterFile* askers) {
  // It starts itself again through /proc/self/exe.
  if (is_running_file(question.files[0], askers)) return *askers->owner.program;
  Program program{std::string(base_name(question.path)), files_.identify(std::move(question.files[0]))};
  if (question.path.starts_with("/dev/fd/") || question.path.starts_with("/proc/"))
    program.name = base_name(program.file.path);
  if (question.files.size() > 1) program.loader = files_.identify(std::move(question.files[1]));
  return program;
}

Descriptor Service::add_counter_file(Owner owner, const std::shared_ptr<CounterFile>& askers, bool is_fork) {
  const std::shared_ptr<CounterFile> file = counters_.add(std::move(owner), askers);
  if (file != askers) steering_.welcome(file, is_fork ? askers.get() : nullptr);
  return file->hand_out();
}

Reply Service::control(const Question& question) {
  const Request& request = question.request;
  std::vector<std::shared_ptr<CounterFile>> files = counters_.list();
  const auto process = static_cast<pid_t>(request.process);
  const bool means_all = process == 0 || process == getpid() || (process == getppid() && !is_stand_in_);
  std::erase_if(files, [&](const auto& file) { return !means_all && file->owner.id != request.process; });
  if (!question.is_from_own_user || (!means_all && files.empty()) || (request.is_for_stand_in && !is_stand_in_))
    return {};
  try {
    const std::vector<u8> bytes = steering_.take(request.step, files, question.path, true);
    Reply reply = reply_with(Descriptor(memfd_create("answer", MFD_CLOEXEC)));
    OutputFile out(fmt::format("/proc/self/fd/{}", reply.files.at(0).get()));
    out.write(bytes);
    out.commit();
    reply.answer.verdict = abi::Answer::done;
    return reply;
  } catch (const Error& error) {
    Reply reply{{abi::Answer::refused}};
    copy_text(error.what(), reply.answer.originals[0].path);
    return reply;
  }
}

std::optional<Reply> Service::answer_program(Question& question) {
  const Request& request = question.request;
  const std::shared_ptr<CounterFile> askers = counters_.find(request.serial);
  if (!question.program) question.program = identify_program(question, askers.get());
  std::optional<Reply> reply =
      programs_.prepare_program(*question.program, question.path, request.keeps_wishes ? request.wishes : 0,
                                Asker(question.sender), askers != nullptr && !request.keeps_wishes);
  if (!reply || reply->answer.verdict != abi::Answer::rewritten || request.shares_file) return reply;
  // A child of vfork has counted in its parent's file so far.
  const Owner before = askers != nullptr ? askers->owner : Owner();
  const auto id = static_cast<u64>(question.sender);
  const Owner owner{id, id == before.id ? before.parent : before.id, std::make_shared<Program>(*question.program)};
  reply->files.push_back(add_counter_file(owner, askers, false));
  return reply;
}

std::optional<Reply> Service::dispatch(Question& question) {
  const Request& request = question.request;
  const std::shared_ptr<CounterFile> askers = counters_.find(request.serial);
  const bool has_files = question.program || question.library ||
                         (!question.files.empty() && std::ranges::all_of(question.files, is_readable_file));
  switch (request.kind) {
    case Request::program:
      if (has_files) return answer_program(question);
      fail("the recorder cannot open it");
    case Request::not_started:
      programs_.note_uncounted_process(real_path(Asker(question.sender).absolute(question.path)),
                                       obstacle_text(request.obstacle));
      break;
    case Request::library:
      if (!has_files) break;
      if (!question.library) question.library = files_.identify(std::move(question.files[0]));
      return programs_.prepare_library(*question.library, question.path, request, question.sender);
    case Request::forked:
      if (askers == nullptr) break;
      return reply_with(
          add_counter_file({static_cast<u64>(question.sender), askers->owner.id, askers->owner.program}, askers, true));
    case Request::own_file:
      if (askers == nullptr) break;
      askers->has_mailboxes = true;
      return reply_with(askers->hand_out());
    case Request::original:
      if (has_files && is_running_file(question.files[0], askers.get()))
        return reply_with(files_.open_original(askers->owner.program->file));
      break;
    case Request::own_step:
      if (askers != nullptr && request.step != abi::Step::read)
        steering_.take(request.step, {&askers, 1}, question.path, false);
      break;
    case Request::control: return control(question);
    case Request::connection: break;
  }
  return Reply();
}

std::optional<Reply> Service::answer(Question& question) {
  try {
    return dispatch(question);
  } catch (const Error& error) {
    if (question.request.kind == Request::program) {
      programs_.note_uncounted_process(question.path, error.what());
    } else if (warnings_.insert(error.what()).second) {
      warn("{}", error.what());
    }
    return Reply();
  }
}

}  // namespace tally::record

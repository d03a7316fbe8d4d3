#include "native/runtime/connection.h"

#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/resource.h>

#include "native/runtime/counter_file.h"
#include "native/runtime/sandbox.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

// The kernel's socket interface, whose headers are libc's.
constexpr u64 kUnixFamily = 1;
constexpr u64 kPacketSocket = 5 | O_CLOEXEC;
constexpr u64 kNoSignal = 0x4000;
constexpr u64 kCloseOnExec = 0x40000000;

struct Part {
  const void* data;
  u64 size;
};

struct FileMessage {
  u64 length = offsetof(FileMessage, files);
  int level = 1;  // SOL_SOCKET
  int type = 1;   // SCM_RIGHTS
  int files[abi::kMaxFiles + 1] = {};
};

struct Message {
  const void* address;
  u32 address_size;
  const Part* parts;
  u64 part_count;
  FileMessage* control;
  u64 control_size;
  int flags;
};

bool send(i64 socket, const abi::Request& request, const char* name, const Files& files) {
  FileMessage control;
  u32 count = 0;
  for (; count < abi::kMaxFiles && files.of[count]; count++)
    control.files[count] = static_cast<int>(files.of[count].number());
  control.length += count * sizeof(int);
  const Part parts[] = {{&request, sizeof request}, {name, length_of(name)}};
  const Message message{nullptr, 0, parts, 2, count != 0 ? &control : nullptr, count != 0 ? control.length : 0, 0};
  i64 sent = 0;
  while ((sent = sys(__NR_sendmsg, socket, &message, kNoSignal)) == -EINTR) {
  }
  return sent > 0;
}

void let_go(Files& files) {
  if (files.is_borrowed) files.of[0].release();
  files.is_borrowed = false;
  for (File& file : files.of) file.reset();
}

i64 connect_by_name() {
  File socket(sys(__NR_socket, kUnixFamily, kPacketSocket, 0));
  struct {
    u16 family = kUnixFamily;
    char path[1 + sizeof(abi::RecorderAddress::name)] = {};
  } address;
  memcpy(address.path + 1, process().recorder.name, sizeof process().recorder.name);
  i64 result = 0;
  while ((result = sys(__NR_connect, socket.number(), &address, sizeof address.family + sizeof address.path)) ==
         -EINTR) {
  }
  return result == 0 ? socket.release() : result;
}

// Many processes share a kept socket, so each question has a connection of its own, whose far end is sent through it.
i64 connect(const ThreadGroup& group) {
  if (group.kept_socket < 0) return connect_by_name();
  int ends[2];
  if (sys(__NR_socketpair, kUnixFamily, kPacketSocket, 0, ends) != 0) return -1;
  File near(ends[0]);
  Files far;
  far.of[0].reset(ends[1]);
  return send(group.kept_socket, {process().recorder.secret, abi::Request::connection}, "", far) ? near.release() : -1;
}

Outcome ask_by_socket(const Thread& thread, i64 socket, const abi::Request& request, const char* name, Files& files,
                      abi::Answer* answer, u64 answer_size) {
  const bool is_sent = send(socket, request, name, files);
  let_go(files);
  if (!is_sent) return Outcome::unreachable;
  const bool may_take_long = request.kind == abi::Request::program || request.kind == abi::Request::library;
  FileMessage control;
  const Part part{answer, answer_size};
  Message message{nullptr, 0, &part, 1, &control, sizeof control, 0};
  struct {
    int file;
    u16 events = 1, happened = 0;
  } readable{static_cast<int>(socket)};
  // Unlike recvmsg, poll is never restarted after a signal.
  while (may_take_long && (thread.deferred_count != 0 || sys(__NR_poll, &readable, 1, -1) == -EINTR)) {
    if (thread.deferred_count != 0 && sys(__NR_poll, &readable, 1, 50) != 1) return Outcome::interrupted;
    if (thread.deferred_count != 0) break;
  }
  i64 received = 0;
  while ((received = sys(__NR_recvmsg, socket, &message, kCloseOnExec)) == -EINTR) {
  }
  if (received <= 0) return received == 0 || received == -ECONNRESET ? Outcome::recorder_is_gone : Outcome::unreachable;
  const u64 count = message.control_size != 0 ? (control.length - offsetof(FileMessage, files)) / sizeof(int) : 0;
  for (u64 i = 0; i < least<u64>(count, abi::kMaxFiles); i++) files.of[i].reset(control.files[i]);
  // With no free descriptor, the kernel drops what was sent.
  constexpr int kControlWasCut = 8;
  return (message.flags & kControlWasCut) != 0 ? Outcome::unreachable : Outcome::answered;
}

abi::Mailbox* own_mailbox() {
  Process& self = process();
  const Lock lock;
  if (self.mailbox != nullptr) return self.mailbox;
  u32 page = 0;
  void* memory = map_new_record(pages_for(sizeof(abi::Mailbox)), page);
  if (page == 0 || memory == nullptr) return nullptr;
  publish(self.record->mailbox, page);
  return self.mailbox = static_cast<abi::Mailbox*>(memory);
}

// The recorder counts up in the file's header each time it looks, so one that has died is noticed.
template <typename IsDone>
bool wait_for_recorder(const IsDone& is_done) {
  constexpr u32 kPatience = 100'000;
  const abi::FileHeader& header = *process().file.header;
  for (u32 waits = 0, seen = header.looks; !is_done(); waits++) {
    if (acquire(header.looks) != seen) waits = 0, seen = header.looks;
    if (acquire(header.is_abandoned) != 0 || waits > kPatience) return false;
    sleep_briefly(100'000);
  }
  return true;
}

Outcome ask_by_mailbox(const abi::Request& request, const char* name, Files& files, abi::Answer* answer,
                       u64 answer_size) {
  abi::Mailbox* mailbox = own_mailbox();
  const auto claim = [&] {
    auto expected = abi::Mailbox::empty;
    auto claimed = abi::Mailbox::claimed;
    return __atomic_compare_exchange(&mailbox->state, &expected, &claimed, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
  };
  if (mailbox == nullptr || !wait_for_recorder(claim)) return Outcome::unreachable;
  mailbox->pid = static_cast<u32>(greatest<i64>(sys(__NR_getpid), 0));
  mailbox->request = request;
  TextBuilder(mailbox->name).add(name);
  for (u32 i = 0; i < abi::kMaxFiles; i++) {
    FileStatus status{};
    mailbox->files[i] =
        files.of[i] && status_of(files.of[i].number(), status) ? static_cast<i32>(files.of[i].number()) : -1;
    mailbox->inodes[i] = status.inode;
  }
  publish(mailbox->state, abi::Mailbox::asked);
  if (!wait_for_recorder([&] { return acquire(mailbox->state) == abi::Mailbox::answered; }))
    return Outcome::unreachable;
  let_go(files);
  memcpy(answer, &mailbox->answer, answer_size);
  bool has_all = true;
  for (u32 i = 0; i < abi::kMaxFiles; i++) {
    const bool is_named = mailbox->paths[i][0] != '\0';
    files.of[i].reset(is_named ? sys(__NR_openat, AT_FDCWD, mailbox->paths[i], O_RDONLY | O_CLOEXEC) : -1);
    has_all &= !is_named || files.of[i];
  }
  publish(mailbox->state, abi::Mailbox::empty);
  return has_all ? Outcome::answered : Outcome::unreachable;
}

// Out of the way of the numbers that the program expects to get, yet below the size of an fd_set.
i32 move_up(i64 file) {
  constexpr u64 kUsualLimit = 1024;
  rlimit64 limit{kUsualLimit, kUsualLimit};
  sys(__NR_prlimit64, 0, RLIMIT_NOFILE, 0, &limit);
  for (u64 back = 2; back <= least<u64>(limit.rlim_cur, kUsualLimit); back *= 2) {
    const i64 moved = sys(__NR_fcntl, file, F_DUPFD_CLOEXEC, least<u64>(limit.rlim_cur, kUsualLimit) - back);
    if (moved >= 0) return static_cast<i32>(moved);
  }
  return -1;
}

void keep(i32& kept, const File& file) {
  if (!file) return;
  const Lock lock;
  hook_descriptor_calls();
  if (kept < 0) kept = move_up(file.number());
}

i64 close_around(const ThreadGroup& group, u32 first, u32 last, u64 flags) {
  const i32 kept[] = {least(group.kept_socket, group.kept_file), greatest(group.kept_socket, group.kept_file)};
  i64 result = 0;
  for (const i32 number : kept) {
    if (number < 0 || static_cast<u32>(number) < first || static_cast<u32>(number) > last) continue;
    if (first < static_cast<u32>(number)) result = raw_syscall(__NR_close_range, first, number - 1, flags, 0, 0, 0);
    first = number + 1;
  }
  return first <= last ? raw_syscall(__NR_close_range, first, last, flags, 0, 0, 0) : result;
}

}  // namespace

bool allows_connecting(const Filter* filters) {
  return allows(filters, {__NR_socket, {kUnixFamily, kPacketSocket}}) && allows(filters, {__NR_connect}) &&
         allows(filters, {__NR_sendmsg, {0, 0, kNoSignal}}) && allows(filters, {__NR_recvmsg, {0, 0, kCloseOnExec}});
}

Outcome ask(Thread& thread, abi::Request request, const char* name, Files& files, abi::Answer* answer,
            u64 answer_size) {
  const Process& self = process();
  request.secret = self.recorder.secret;
  request.serial = self.file.header->serial;
  request.wishes |= self.wishes;
  const bool is_abandoned = acquire(self.file.header->is_abandoned) != 0;
  const File socket(!is_abandoned && allows_connecting(thread.filters) ? connect(*thread.group) : -EPERM);
  if (socket) return ask_by_socket(thread, socket.number(), request, name, files, answer, answer_size);
  const bool is_for_mailbox = request.kind != abi::Request::forked && request.kind != abi::Request::own_file;
  request.shares_file = true;
  const Outcome outcome = is_abandoned || socket.number() == -ECONNREFUSED ? Outcome::recorder_is_gone
                          : thread.group->kept_file >= 0 && is_for_mailbox
                              ? ask_by_mailbox(request, name, files, answer, answer_size)
                              : Outcome::unreachable;
  if (outcome != Outcome::answered) let_go(files);
  return outcome;
}

bool is_recorder_there(const Thread& thread) {
  const File socket(connect(*thread.group));
  return acquire(process().file.header->is_abandoned) == 0 && socket.number() != -ECONNREFUSED;
}

void keep_socket(Thread& thread) {
  if (!process().is_recorded || thread.group->kept_socket >= 0) return;
  const File socket(connect_by_name());
  // The recorder drops a connection that does not show the secret at once.
  if (socket && send(socket.number(), {process().recorder.secret, abi::Request::connection}, "", Files())) {
    keep(thread.group->kept_socket, socket);
  }
}

void keep_counter_file(Thread& thread) {
  if (!process().is_recorded || thread.group->kept_file >= 0) return;
  Files files;
  u32 verdict = 0;
  ask(thread, {.kind = abi::Request::own_file}, "", files, at<abi::Answer>(word(&verdict)), sizeof verdict);
  keep(thread.group->kept_file, files.of[0]);
}

void protect_kept_descriptors(Thread& thread, Registers& registers) {
  ThreadGroup& group = *thread.group;
  if (group.kept_socket < 0 && group.kept_file < 0) return;
  const auto number = static_cast<u32>(registers.rax);
  const auto first = static_cast<u32>(registers.rdi);
  if (number == __NR_close_range) {
    if (first > static_cast<u32>(registers.rsi)) return;
    finish_syscall(registers, close_around(group, first, static_cast<u32>(registers.rsi), registers.rdx));
    return;
  }
  i32* const descriptors[] = {&group.kept_socket, &group.kept_file};
  for (i32* kept : descriptors) {
    if (*kept >= 0 && first == static_cast<u32>(*kept)) {
      finish_syscall(registers, -EBADF);
      return;
    }
    if (*kept >= 0 && number != __NR_close && static_cast<i32>(registers.rsi) == *kept) *kept = move_up(*kept);
  }
}

}  // namespace tally::runtime

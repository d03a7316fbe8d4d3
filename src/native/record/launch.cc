#include "native/record/launch.h"

#include <fcntl.h>
#include <sys/personality.h>
#include <unistd.h>

#include <cstring>

#include "base/support/error.h"
#include "base/support/process.h"

namespace tally::record {
namespace {

constexpr u32 kRecordPage = 1;

// Inherited by the command. Docker's default filter allows it; others may not.
void turn_off_address_randomisation() {
  constexpr unsigned long kQuery = 0xffffffff;
  if (personality(personality(kQuery) | ADDR_NO_RANDOMIZE) < 0) {
    fail(
        "--repeatable must turn off address randomisation, which this system forbids ({}); in a container, allow the "
        "personality system call",
        std::strerror(errno));
  }
}

template <typename T>
void store(int file, u64 offset, const T& value) {
  if (pwrite(file, &value, sizeof value, static_cast<off_t>(offset)) != sizeof value)
    fail_with_errno("cannot write the counter file");
}

void write_launch(int counters, const abi::Launch& launch) {
  store(counters, (kRecordPage + 1) * abi::kPageSize, launch);
  store(counters, kRecordPage * abi::kPageSize, abi::ProcessRecord{.launch = {kRecordPage + 1, sizeof launch}});
  store(counters, offsetof(abi::FileHeader, pages),
        static_cast<u32>(kRecordPage + 1 + align_up(sizeof launch, abi::kPageSize) / abi::kPageSize));
  store(counters, offsetof(abi::FileHeader, last_process), kRecordPage);
}

}  // namespace

std::function<void()> launch(const Command& command, const Reply& reply, const abi::RecorderAddress& recorder,
                             bool is_repeatable, const sigset_t& mask) {
  if (is_repeatable) {
    turn_off_address_randomisation();
    tell_user("--repeatable makes random bytes and keys predictable; use it for benchmarks, never for a service");
  }
  const abi::Answer& answer = reply.answer;
  if (answer.verdict != abi::Answer::rewritten) {
    return [&command, mask, arguments = to_argv(command.given_arguments)] {
      sigprocmask(SIG_SETMASK, &mask, nullptr);
      execve(command.name.c_str(), arguments.data(), environ);
    };
  }
  const int program = reply.files.front().get();
  const int counters = reply.files.back().get();
  abi::Launch launch{.recorder = recorder,
                     .signal_mask = mask.__val[0],
                     .wishes = answer.wishes,
                     .loader = answer.has_loader ? reply.files[1].get() : -1,
                     .kept_socket = -1,
                     .originals = {answer.originals[0], answer.originals[1]}};
  copy_text(command.name, launch.name);
  write_launch(counters, launch);
  lseek(program, counters, SEEK_SET);
  return [&reply, program, counters, arguments = to_argv(command.arguments)] {
    const auto pid = static_cast<u32>(getpid());
    if (pwrite(counters, &pid, sizeof pid, kRecordPage * abi::kPageSize + offsetof(abi::ProcessRecord, pid)) < 0)
      return;
    for (const Descriptor& file : reply.files) fcntl(file.get(), F_SETFD, 0);
    fexecve(program, arguments.data(), environ);
  };
}

}  // namespace tally::record

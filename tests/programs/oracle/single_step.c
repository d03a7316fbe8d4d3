/* single_step OUT PROGRAM: runs a program one instruction at a time, and writes the address of each that completes.
   It shares nothing with tally, and handles one thread with no signals. */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
  FILE *out = argc > 2 ? fopen(argv[1], "we") : NULL;
  if (!out) return 2;
  pid_t child = fork();
  if (child == 0) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    execv(argv[2], argv + 2);
    _exit(127);
  }
  int status;
  for (waitpid(child, &status, 0); WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP; waitpid(child, &status, 0)) {
    struct user_regs_struct registers;
    ptrace(PTRACE_GETREGS, child, 0, &registers);
    fprintf(out, "%llx\n", registers.rip);
    ptrace(PTRACE_SINGLESTEP, child, 0, 0);
  }
  return fclose(out) || !WIFEXITED(status) ? 2 : WEXITSTATUS(status);
}

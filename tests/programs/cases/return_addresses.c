// about: return addresses are the original ones, from the builtins, backtrace and the unwinder
// build: gcc -O2 -fno-omit-frame-pointer -fno-optimize-sibling-calls -Wno-frame-address $SRC -o prog
// build: gcc -O0 -static $SRC -o prog
// exit: 0
// calls: inner 1
#include <execinfo.h>
#include <stdio.h>
#include <unwind.h>
#define FN __attribute__((noipa))

int main(void);
static void show(void *pc) { printf("%ld\n", (char *)pc - (char *)main); }

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *left) {
  show((void *)_Unwind_GetIP(context));
  return --*(int *)left ? _URC_NO_REASON : _URC_END_OF_STACK;
}

FN void inner(void) {
  void *pc[3];
  int left = 3;
  show(__builtin_return_address(0));
  show(__builtin_return_address(1));
  for (int i = 0, n = backtrace(pc, 3); i < n; i++) show(pc[i]);
  _Unwind_Backtrace(visit, &left);
}

FN void outer(void) { inner(); }

int main(void) { outer(); }

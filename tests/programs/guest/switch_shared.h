// Cooperative switching that is the same on every CPU: setjmp and longjmp, with a new task's mark made up.
FN static void yield(void) {
  if (set_mark(current->saved)) return;
  pick_next();
  jump_to_mark(current->saved);
}
static void create(int slot, void (*entry)(void)) {
  tasks[slot].saved[MARK_SP] = (uintptr_t)&stacks[slot][STACK];
  tasks[slot].saved[MARK_SP + 1] = (uintptr_t)entry;
}

# about: A function runs both as a signal handler and by a call. Its inclusive cost in the callgrind export is that of
# the report.
# needs: valgrind
fail() { echo "$*"; exit 1; }
cat > prog.c <<'END'
#include <signal.h>
volatile long sink;
void reload(int signal) { for (int i = 0; i < 20000; i++) sink += i; }
int main(void) {
  reload(0);
  signal(SIGUSR1, reload);
  for (int i = 0; i < 9; i++) raise(SIGUSR1);
}
END
gcc -O0 prog.c -o prog || exit
timeout 60 "$TALLY" record --stacks -- ./prog || exit
expected=$(timeout 60 "$TALLY" report --function reload --format json 2> messages.txt |
           python3 -c 'import json, sys; print(json.load(sys.stdin)[0]["inclusive"])')
timeout 60 "$TALLY" export --format callgrind -o callgrind.out 2> messages.txt || exit

got=$(callgrind_annotate --inclusive=yes --auto=no --threshold=100 callgrind.out | awk '/:reload / { gsub(",", "", $1); print $1 }')
[ "$got" = "$expected" ] || fail "reload: expected an inclusive cost of $expected, got $got"

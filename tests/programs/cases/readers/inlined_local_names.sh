# about: In the pprof export, two inlined functions that g++ gave no mangled name keep their own scopes, and are not
# summed as one.
# needs: golang-go
fail() { echo "$*"; exit 1; }
cat > prog.cc <<'END'
volatile long sink;
namespace {
struct Reader { void run(long n) { for (long i = 0; i < n; i++) sink = sink + i; } };
struct Writer { void run(long n) { for (long i = 0; i < n; i++) sink = sink ^ i; } };
}
int main(int count, char**) {
  Reader().run(90000 * count);
  Writer().run(30000 * count);
}
END
g++ -O2 -g prog.cc -o prog || exit
! nm prog | grep -q run || fail "the case itself is broken here: run() is not inlined"
timeout 60 "$TALLY" record -- ./prog || exit
timeout 60 "$TALLY" export --format pprof --module prog -o prog.pb.gz 2> messages.txt || exit
go tool pprof -symbolize=none -top prog.pb.gz > top.txt || exit

got=$(awk '/%.*%.*%.*run/ { $1 = $2 = $3 = $4 = $5 = ""; print }' top.txt | xargs)
[[ $got == *Reader::run*Writer::run* ]] || fail "expected a row for Reader::run and then one for Writer::run, got '$got'"

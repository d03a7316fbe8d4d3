# about: Two stripped programs have a function at the same address. The pprof export does not sum them as one function.
# needs: golang-go
fail() { echo "$*"; exit 1; }
for program in adder:+:70000 mixer:^:30000; do
  IFS=: read -r name operator steps <<< "$program"
  cat > "$name.c" <<END
volatile long sink;
__attribute__((noipa)) void work(void) { for (long i = 0; i < $steps; i++) sink $operator= i; }
int main(void) { work(); }
END
  gcc -O1 -s "$name.c" -o "$name" || exit
done
timeout 60 "$TALLY" record -- sh -c './adder && ./mixer' || exit
expected=$(timeout 60 "$TALLY" report --format json 2> messages.txt | python3 -c '
import json, sys
print(*(row["instructions"] for row in json.load(sys.stdin)[:2]))')
timeout 60 "$TALLY" export --format pprof -o run.pb.gz 2> messages.txt || exit

go tool pprof -symbolize=none -top run.pb.gz > top.txt || exit
got=$(awk '/%.*%.*%/ && $1 ~ /^[0-9]+$/ { print $1 }' top.txt | head -2 | xargs)
[ "$got" = "$expected" ] || fail "the two hottest functions: expected $expected instructions, as in the report, got $got"

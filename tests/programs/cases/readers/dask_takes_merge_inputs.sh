# about: tally-dask-merge treats inputs as `tally merge` does: a folder that it cannot read fails the sum, and `-o -` is
# stdout.
# needs: python3-distributed util-linux
cat > on_cluster.py <<'END'
import subprocess, sys
from distributed import LocalCluster
with LocalCluster(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0",
                  worker_dashboard_address="127.0.0.1:0", local_directory=".") as cluster:
    status = subprocess.run([sys.executable, *sys.argv[1:], "--scheduler", cluster.scheduler_address]).returncode
sys.exit(status)
END
fail() { echo "$*"; exit 1; }
as_user() { if [ "$(id -u)" = 0 ]; then setpriv --bounding-set=-dac_override,-dac_read_search "$@"; else "$@"; fi; }
python=$(command -pv python3)  # the system's, which has its packages
dask_merge() { as_user timeout 200 "$python" on_cluster.py "$TALLY-dask-merge" --tally "$TALLY" "$@"; }
mkdir -p runs/open runs/closed
for folder in open closed; do timeout 60 "$TALLY" record -o runs/$folder/run.tally -- true || exit; done

trap 'chmod 755 runs/closed' EXIT
chmod 0 runs/closed
as_user "$TALLY" merge runs -o local.tally 2> /dev/null && fail "the case itself is broken here"
dask_merge runs -o sum.tally 2> messages.txt &&
  fail "expected the unreadable folder runs/closed to fail the merge, got exit 0 and a sum without it"
grep -q runs/closed messages.txt || fail "expected an error that names runs/closed, got '$(tail -1 messages.txt)'"

"$TALLY" merge runs/open -o - > expected.tally || exit
dask_merge runs/open -o - > got.tally
cmp -s expected.tally got.tally || fail "-o -: expected $(wc -c < expected.tally) bytes on stdout, got $(wc -c < got.tally)"

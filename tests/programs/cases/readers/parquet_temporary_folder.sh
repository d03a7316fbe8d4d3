# about: The Parquet export has the same columns and values where TMPDIR has a part such as job=7, which DuckDB can take
# for a column.
# conda: duckdb-cli=1.5
fail() { echo "$*"; exit 1; }
TALLY_DUCKDB=$(command -v "${TALLY_DUCKDB:-duckdb}") || fail "the case itself is broken here: it needs duckdb on PATH, or TALLY_DUCKDB"
export TALLY_DUCKDB
timeout 60 "$TALLY" record -- true || exit
for folder in plain job=7/runs=3; do
  mkdir -p $folder
  TMPDIR=$PWD/$folder timeout 60 "$TALLY" export --format parquet -o tables || exit
  "$TALLY_DUCKDB" -init /dev/null -csv -c "SELECT * FROM 'tables/functions.parquet' ORDER BY ALL" > "${folder%%=*}.csv" || exit
done
cmp -s plain.csv job.csv || fail "expected the columns to end in $(head -1 plain.csv | cut -d, -f9-), got $(head -1 job.csv | cut -d, -f9-)"

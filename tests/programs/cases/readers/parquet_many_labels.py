# about: The Parquet export of a sum of many labelled runs costs rows plus labels, not rows times labels. It needs
# DuckDB.
# conda: duckdb-cli=1.5
import os
import shutil
import sys
from pathlib import Path
from common import TALLY, execute

here = Path.cwd()
if not shutil.which(os.environ.get("TALLY_DUCKDB") or "duckdb"):
    sys.exit("the case itself is broken here: it needs duckdb on PATH, or TALLY_DUCKDB")
code = "".join(f"function {0x1000 + 16 * i:#x} 16 1 f{i}\nblock {0x1000 + 16 * i:#x} 1 lengths 3 5\n"
               f"call {0x1003 + 16 * i:#x} 0x1000 1\n" for i in range(20000))


def cost(hosts: int) -> float:
    labels = "".join(f"label host web-{i:05}.example.net\n" for i in range(hosts))
    Path("sum.txt").write_text(f"tally-profile 1\nruns {hosts}\n{labels}"
                               f"module app /opt/app build_id 01 program\n{code}end\n")
    result = execute([TALLY, "export", "--format", "parquet", "sum.txt", "-o", f"tables{hosts}"], here, limit=50)
    if result.status:
        sys.exit(f"with {hosts} hosts: expected exit 0, got {result.last_words()}")
    return result.cpu


few, many = cost(3), cost(3000)
if many > 3 * few + 1:
    sys.exit(f"expected about the {few:.1f} s of CPU that 3 hosts take, got {many:.1f} s with 3,000 hosts")

# about: The pprof export of a deep recursion is bounded, as the collapsed one is; it does not grow as the square of the
# depth.
import gzip
import sys
from pathlib import Path
from common import TALLY, succeed

here = Path.cwd()
Path("prog.c").write_text("#include <stdlib.h>\nvolatile int sink;\nvoid down(int n) { if (n) down(n - 1); sink++; }\n"
                          "int main(int argc, char **argv) { down(atoi(argv[1])); }\n")
succeed(["gcc", "-O0", "prog.c", "-o", "prog"], here)


def megabytes(depth: int) -> float:
    succeed([TALLY, "record", "--stacks", "--max-depth", "100000", "--", "./prog", depth], here)
    succeed([TALLY, "export", "--format", "pprof", "-o", "out.pb.gz"], here)
    with gzip.open("out.pb.gz") as file:
        return sum(map(len, iter(lambda: file.read(1 << 20), b""))) / 1e6


small, large = megabytes(2500), megabytes(25000)
if large > 20 * small:
    sys.exit(f"ten times the depth: expected at most 20 times the {small:.0f} MB unpacked, got {large:.0f} MB")

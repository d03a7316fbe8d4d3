# about: Static functions of one name in two files stay two in KCachegrind, which ties a function's id to its first
# file.
import re
import sys
from collections import Counter
from pathlib import Path
from common import TALLY, report, succeed

here = Path.cwd()
for name, turns in (("a", 100), ("b", 900)):
    Path(f"{name}.c").write_text(f"""
static void work(void) {{ for (volatile int i = 0; i < {turns}; i++) {{}} }}
void run_{name}(void) {{ work(); }}
""")
Path("main.c").write_text("void run_a(void), run_b(void);\nint main(void) { run_a(); run_b(); }\n")
succeed(["gcc", "-O0", "-g", "a.c", "b.c", "main.c", "-o", "prog"], here)
succeed([TALLY, "record", "--stacks", "--", "./prog"], here)
expected = sorted(row["instructions"] for row in report("function", here / "profile.tally") if row["name"] == "work")

# A function is its name and the file in force where it is spelled out. A bare id stands for that same function.
files, functions, costs = {}, {}, Counter()
file = callee_file = function = None
is_call_cost = False
export = succeed([TALLY, "export", "--format", "callgrind", "--module", "prog", "-o", "-"], here)
for line in export.decode().splitlines():
    if match := re.fullmatch(r"(fl|fi|fe|cfi|cfl|fn|cfn)=(?:\((\d+)\) ?)?(.*)", line):
        key, number, text = match.groups()
        if key == "fn":
            function = functions[number] = (file, text) if text else functions[number]
        elif key == "cfn":
            functions[number] = (callee_file or file, text) if text else functions[number]
            callee_file = None
        else:
            files[number] = text or files[number]
            file, callee_file = (file, files[number]) if key[0] == "c" else (files[number], None)
    elif line.startswith("calls="):
        is_call_cost = True
    elif re.match(r"[0-9+*-]", line):
        costs[function] += 0 if is_call_cost else sum(map(int, line.split()[2:3]))
        is_call_cost = False

got = sorted(cost for (_, name), cost in costs.items() if name.startswith("work"))
if got != expected:
    sys.exit(f"expected two functions named work with {expected} instructions, got {len(got)} with {got}")

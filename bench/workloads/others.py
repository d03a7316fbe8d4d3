"""Stock programs beyond the nine workloads: other interpreters, runtimes and compilers, and tools that live on
system calls."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Callable

from workloads.workloads import INPUTS, log, write

PERL = r"""
my (%count, %bytes);
while (<>) { my ($time, $level, $host, $size, @words) = split; $count{$_}++ for @words;
             $bytes{$host} += $1 if $size =~ /=(\d+)/ }
print "$_ $count{$_}\n" for sort { $count{$b} <=> $count{$a} or $a cmp $b } keys %count;
"""
RUBY = "h = Hash.new(0); ARGF.each_line { |l| l.split.each { |w| h[w] += w.size } }; p h.sort_by { |k, v| [-v, k] }[0]"
PHP = """$sizes = []; foreach (file($argv[1]) as $line) foreach (explode(' ', $line) as $word)
$sizes[$word] = ($sizes[$word] ?? 0) + strlen($word);
function f($n) { return $n < 2 ? $n : f($n - 1) + f($n - 2); } arsort($sizes); echo f(34);"""
LUA = """local function f(n) return n < 2 and n or f(n - 1) + f(n - 2) end
local t = {} for i = 1, 3e6 do t[i % 1000 + 1] = tostring(i) end print(f(35))"""
JQ = "group_by(.level) | map({level: .[0].level, words: (map(.words[]) | unique | length)})"
BASH = 'for ((i = 0; i < 150000; i++)); do s="a$i"; n=$((n + ${#s})); [[ $s == *7 ]] && t[i % 99]=$s; done; echo $n'


def lines(folder: Path, count: int) -> str:
    return log(folder / f"{count}.log", count)


def records(folder: Path) -> str:
    rows = [line.split() for line in Path(lines(folder, 15_000)).read_text().splitlines()]
    return write(folder / "records.json", json.dumps([{"level": row[1], "words": row[4:]} for row in rows]))


def ocaml_unit(folder: Path) -> str:
    source = Path("/usr/lib/ocaml/list.ml").read_text()
    return write(folder / "lists.ml", "".join(f"module M{n} = struct {source} end\n" for n in range(8)))


def cxx_unit(folder: Path) -> str:
    unit = (INPUTS / "unit.cpp.in").read_text()
    return write(folder / "unit.cpp", "".join(unit.replace("@N@", str(n)).replace("@K@", "3") for n in range(20)))


OTHERS: dict[str, Callable[[Path], list[str]]] = {
    "perl": lambda folder: ["perl", "-e", PERL, lines(folder, 200_000)],
    "ruby": lambda folder: ["ruby", "-e", RUBY, lines(folder, 60_000)],
    "gawk": lambda folder: ["gawk", "-f", str(INPUTS / "mix.awk"), lines(folder, 200_000)],
    "bash": lambda folder: ["bash", "-c", BASH],
    "php": lambda folder: ["php", "-r", PHP, lines(folder, 200_000)],
    "luajit -joff": lambda folder: ["luajit", "-joff", "-e", LUA],
    "jq": lambda folder: ["jq", JQ, records(folder)],
    "bzip2": lambda folder: ["bzip2", "-c", lines(folder, 120_000)],
    "sort": lambda folder: ["sort", "--parallel=1", "-k3,3", "-k4.7n", lines(folder, 600_000)],
    "objdump": lambda folder: ["objdump", "-d", "/lib/x86_64-linux-gnu/libc.so.6"],
    "clang": lambda folder: ["clang-19", "-std=c++20", "-O2", "-S", "-o", "-", cxx_unit(folder)],
    "gofmt": lambda folder: ["env", "GOMAXPROCS=1", "gofmt", "-l", "/usr/share/go-1.19/src/net/"],
    "ocamlopt": lambda folder: ["ocamlopt.opt", "-c", ocaml_unit(folder)],
    "grep -r": lambda folder: ["grep", "-rc", "struct", *8 * ["/usr/include"]],
}

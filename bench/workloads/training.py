"""Another job for each of the 23 programs. tally is tuned on this one, and timed on the workload."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

from workloads.workloads import write

SCRIPTS = Path(__file__).resolve().parents[1] / "pgo_inputs"
BINARY = "/usr/bin/perl"
TEXT = "/usr/include/sqlite3.h"

CXX = """
template <class T> struct Box { T value; T get() const { return value * value + 1; } };
template <int N> long walk(long *data, long size) {
  long sum = 0;
  for (long i = 0; i < size; i++) sum += i % N ? Box<long>{data[i]}.get() : data[i / N] >> 3;
  if constexpr (N > 1) sum += walk<N - 1>(data, size - N);
  return sum;
}
long run(long *data, long size) { return walk<60>(data, size); }
"""
AWK = '{ for (i = 1; i <= NF; i++) seen[tolower($i)] += length($i); if ($0 ~ /int +[a-z]/) n++ } END { print n }'
PERL = 'for (1 .. 8) { open F, $ARGV[0]; while (<F>) { $seen{lc $1}++ while /(\\w+)/g } } print join ",", sort %seen'
RUBY = "p (1..200_000).map { |n| (n * 7919 % 1009).to_s }.group_by(&:size).transform_values { |v| v.uniq.sort.last }"
PHP = """function gcd($a, $b) { return $b ? gcd($b, $a % $b) : $a; }
for ($i = 1; $i < 400000; $i++) $all[strrev("k$i")] = gcd($i, 360); ksort($all); echo count($all);"""
LUA = "t = {} for i = 1, 3e5 do t[i] = i % 997 .. '' end table.sort(t, function(a, b) return #a < #b end)"
BASH = 'twice() { r=$(($1 * 2)); }; for i in {1..20000}; do twice "$i"; case $r in *4) w+=("${r//4/x}");; esac; done'
JQ = '[range(40000) | {key: "k\\(. % 997)", value: .}] | sort_by(.key) | from_entries | keys | length'


def cxx(folder: Path) -> str:
    return write(folder / "training.cpp", CXX)


def ocaml(folder: Path) -> str:
    return write(folder / "tables.ml", Path("/usr/lib/ocaml/map.ml").read_text())


TRAINING: dict[str, Callable[[Path], list[str]]] = {
    "python": lambda _: ["python3.11", "-S", "-B", str(SCRIPTS / "train.py")],
    "lua": lambda _: ["lua5.4", str(SCRIPTS / "test.lua")],
    "sqlite": lambda _: ["sqlite3", "-init", "/dev/null", ":memory:", f".read '{SCRIPTS / 'test.sql'}'"],
    "zstd": lambda _: ["zstd", "--single-thread", "-9", "-c", BINARY],
    "xz": lambda _: ["xz", "-T1", "-c", TEXT],
    "xz-mt": lambda _: ["xz", "-T2", "-c", TEXT],
    "cc1plus": lambda folder: ["g++-12", "-std=c++20", "-O2", "-S", "-o", "-", cxx(folder)],
    "ripgrep": lambda _: ["rg", "--no-unicode", "-j1", r"\b\w+_t\s+\w*[xyz]\b", "/usr/include/linux"],
    "busybox": lambda _: ["busybox", "awk", AWK, TEXT],
    "perl": lambda _: ["perl", "-e", PERL, TEXT],
    "ruby": lambda _: ["ruby", "-e", RUBY],
    "gawk": lambda _: ["gawk", AWK, *4 * [TEXT]],
    "bash": lambda _: ["bash", "-c", BASH],
    "php": lambda _: ["php", "-r", PHP],
    "luajit -joff": lambda _: ["luajit", "-joff", "-e", LUA],
    "jq": lambda _: ["jq", "-n", JQ],
    "bzip2": lambda _: ["bzip2", "-c", BINARY],
    "sort": lambda _: ["sort", "--parallel=1", "-k2,2", *8 * [TEXT]],
    "objdump": lambda _: ["objdump", "-d", "/usr/bin/make"],
    "clang": lambda folder: ["clang-19", "-std=c++20", "-O2", "-S", "-o", "-", cxx(folder)],
    "gofmt": lambda _: ["gofmt", "-l", "/usr/share/go-1.19/src/encoding/"],
    "ocamlopt": lambda folder: ["ocamlopt.opt", "-w", "-a", "-c", ocaml(folder)],
    "grep -r": lambda _: ["grep", "-rc", "define", "/usr/include/linux"],
}

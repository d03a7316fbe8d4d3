"""Building guests, running them under QEMU, and reading their profiles."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import PROGRAMS, Completed, report, run, tally
from perfetto import collapsed_weights

SOURCES = PROGRAMS / "guest"
QUIET = "-nic none -display none -monitor none -serial none".split()
ARM_LAYOUT = "-Wl,-n,--section-start=.vectors=0,-Ttext=0x400,-Tdata=0x20000000,-Tbss=0x20000100"
RISCV_LAYOUT = "-Wl,-n,--no-relax,--no-warn-rwx-segments,--section-start=.boot=0x80000000,-Ttext=0x80000100"


@dataclass(frozen=True)
class Board:
    gcc: str
    clang_target: str
    cpu_flags: str
    layout: str
    machine: str

    def build(self, source: str, *flags: str, clang: bool = False, output: str = "prog") -> None:
        cpu = self.cpu_flags.split()
        compiler = ["clang-19", f"--target={self.clang_target}"] if clang else [self.gcc, "-fno-ipa-icf", "-fno-ipa-cp"]
        # GCC 12 needs zicsr to compile, but has its libraries under names without it.
        csr = [flag + "_zicsr" for flag in cpu if flag.startswith("-march=rv")]
        debug = [] if clang else ["-g"]  # GNU ld 2.40 crashes on Clang's RISC-V debug info
        run(*compiler, *cpu, *csr, *debug, "-ffreestanding", *flags, "-c", SOURCES / source, "-o", "prog.o")
        run(self.gcc, *cpu, "-nostdlib", self.layout, "prog.o", "-lgcc", "-o", output)

    def qemu(self, kernel: str = "prog", icount: str = "shift=5,sleep=off") -> list[str]:
        timing = ["-icount", icount] if icount else []
        return [*self.machine.split(), *QUIET, "-semihosting", *timing, "-kernel", kernel]


def cortex(cpu: str, target: str, machine: str, flags: str = "") -> Board:
    return Board("arm-none-eabi-gcc", f"{target}-none-eabi", f"-mcpu=cortex-{cpu} -mthumb {flags}", ARM_LAYOUT,
                 f"qemu-system-arm -M {machine}")


def riscv(bits: int, extensions: str, abi: str) -> Board:
    return Board("riscv64-unknown-elf-gcc", f"riscv{bits}", f"-march=rv{bits}{extensions} -mabi={abi} -mcmodel=medany",
                 RISCV_LAYOUT, f"qemu-system-riscv{bits} -M virt -bios none")


def cortex_a(cpu: str, flags: str, address: int, machine: str) -> Board:
    layout = f"-Wl,-n,--no-warn-rwx-segments,--section-start=.boot={address:#x},-Ttext={address + 0x2000:#x}"
    if cpu == "a53":
        return Board("aarch64-linux-gnu-gcc", "aarch64-none-elf", "-mcpu=cortex-a53 -mstrict-align -fno-pie -static",
                     layout + ",--build-id=none", f"qemu-system-aarch64 -M {machine} -cpu cortex-a53")
    return Board("arm-none-eabi-gcc", "armv7a-none-eabi", f"-mcpu=cortex-{cpu} -mfloat-abi=soft {flags}", layout,
                 f"qemu-system-arm -M {machine} -cpu cortex-{cpu}")


BOARDS = {
    "m0": cortex("m0", "thumbv6m", "microbit"),
    "m3": cortex("m3", "thumbv7m", "mps2-an385"),
    "m4": cortex("m4", "thumbv7em", "mps2-an386"),
    "a32": cortex_a("a15", "-marm", 0x40100000, "virt"),
    "t32": cortex_a("a15", "-mthumb", 0x40100000, "virt"),
    "r5": cortex_a("r5", "-mthumb", 0, "versatilepb -audiodev none,id=silence -global pl041.audiodev=silence"),
    "a64": cortex_a("a53", "", 0x40100000, "virt"),
    "rv32": riscv(32, "imac", "ilp32"),
    "rv32i": riscv(32, "i", "ilp32"),
    "rv64": riscv(64, "imac", "lp64"),
}


def record(command: list[str], *flags: object, guest: object = "prog", **options: Any) -> Completed:
    return tally("record", "--guest", guest, *flags, "--", *command, **options)


def with_plugin(name: str, command: list[str], *flags: str) -> list[str]:
    run("gcc", "-O2", "-shared", "-fPIC", *flags, SOURCES / f"{name}.c", "-o", f"{name}.so")
    return [command[0], "-plugin", f"./{name}.so", *command[1:]]


def with_oracle(command: list[str]) -> list[str]:
    return with_plugin("oracle", command)


def oracle_counts() -> Counter[int]:
    counts: Counter[int] = Counter()
    for address, count in map(str.split, Path("oracle.txt").read_text().splitlines()):
        counts[int(address, 16)] += int(count)
    return +counts


def instruction_counts() -> Counter[int]:
    counts: Counter[int] = Counter()
    for row in report("instruction"):
        counts[int(row["address"], 16)] += row["count"]
    return counts


def total() -> int:
    return sum(row["instructions"] for row in report("module"))


def is_exact() -> bool:
    return all(row["exact"] for row in report("module"))


def gaps() -> list[str]:
    """The kinds of the profile's gaps."""
    return re.findall(r"^gap (\w+)", tally("dump").stdout, re.MULTILINE)


def threads() -> dict[str, dict[str, Any]]:
    rows = report("thread")
    assert len({row["name"] for row in rows}) == len(rows), rows
    return {row["name"]: row for row in rows}


def calls() -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in report("function"):
        counts[row["name"]] += row["calls"]
    return +counts


def calls_in_stacks() -> Counter[str]:
    counts: Counter[str] = Counter()
    for place, count, name in re.findall(r"^ +frame \d+ (\S+) (\d+) [^#\n]*(?:# (.*))?$", tally("dump").stdout, re.M):
        counts[name or place.partition(":")[2]] += int(count)
    return +counts


def stacks() -> Counter[str]:
    tally("export", "--format", "collapsed", "-o", "stacks.txt")
    weights = collapsed_weights("stacks.txt")
    assert sum(weights.values()) == total()
    return weights


def under(weights: Counter[str], prefix: str) -> Counter[str]:
    """The stacks that start with `prefix`, without it."""
    return Counter({stack[len(prefix):]: n for stack, n in weights.items() if f"{stack};".startswith(prefix + ";")})


def callers(weights: Counter[str], function: str) -> set[str]:
    """The stacks in which `function` itself ran, without it."""
    return {stack.rpartition(";")[0] for stack in weights if stack.rpartition(";")[2] == function}


def symbol_addresses(prefix: str, program: str = "prog") -> set[int]:
    rows = [line.split() for line in run("nm", program).stdout.splitlines()]
    return {int(row[0], 16) & ~1 for row in rows if row[-1].startswith(prefix)}


def source_line(place: str) -> str:
    """The text at "FILE:LINE", as addr2line prints it."""
    file, line = place.split()[0].rsplit(":", 1)
    return Path(file).read_text().splitlines()[int(line) - 1]

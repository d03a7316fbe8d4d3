#!/usr/bin/env python3
"""Sum tally profiles on a Dask cluster, as a tree of `tally merge` calls.

The result has the same bytes as one local `tally merge`. Partial sums travel through Dask and not through files, so
those of a lost worker are simply made again.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Iterator, Sequence, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Input:
    path: str
    weight: int = 1
    content: bytes | None = None  # None if the worker reads `path` itself


@dataclass(frozen=True)
class Sum:
    profile: bytes | None  # None if every input was skipped
    messages: list[str]


def merge(command: list[str], inputs: Sequence[Input], *parts: Sum) -> Sum:
    """One `tally merge` on a worker, of inputs or of earlier sums."""
    messages = [message for part in parts for message in part.messages]
    inputs = [*inputs, *(Input("a partial sum", 1, part.profile) for part in parts if part.profile is not None)]
    if not inputs:
        return Sum(None, messages)
    with tempfile.TemporaryDirectory(prefix="tally-") as folder:
        paths = [item.path if item.content is None else f"{folder}/{i}.tally" for i, item in enumerate(inputs)]
        for item, path in zip(inputs, paths):
            if item.content is not None:
                Path(path).write_bytes(item.content)
        weighted = [f"--weighted={item.weight},{path}" for item, path in zip(inputs, paths)]
        result = subprocess.run([*command, "-o", "-", *weighted], capture_output=True, stdin=subprocess.DEVNULL)
    said = result.stderr.decode(errors="replace")
    for item, path in zip(inputs, paths):
        said = said.replace(path, item.path)
    lines = said.splitlines()
    if result.returncode == 0:
        return Sum(result.stdout, messages + lines)
    if len(lines) == len(inputs) + 1 and all("skipped: " in line for line in lines[:-1]):
        return Sum(None, messages + lines[:-1])
    raise RuntimeError(lines[-1].removeprefix("tally: ") if lines else f"tally ended with status {result.returncode}")


def parse_weighted(text: str) -> Input:
    match = re.fullmatch(r"\s*(0*[1-9][0-9]*)\s*,\s*(.+)", text)
    if not match:
        raise ValueError(f"expected a positive whole number, a comma and a path, not {text!r}")
    return Input(match[2], int(match[1]))


def read_list(name: str) -> Iterator[Input]:
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    for line in (os.fsdecode(line).strip(" \t") for line in data.removeprefix(b"\xef\xbb\xbf").splitlines()):
        if line and not line.startswith("#"):
            item = parse_weighted(line) if re.match(r"[-+.0-9 \t]+,", line) else Input(line)
            yield Input(re.sub(r'^"(.*)"$', r"\1", item.path), item.weight)


def find_inputs(args: argparse.Namespace, output: Path) -> Iterator[Input]:
    named = [*map(Input, args.inputs), *map(parse_weighted, args.weighted)]
    for item in named + [item for name in args.list for item in read_list(name)]:
        root = Path(item.path).absolute()
        below = sorted(path for path in root.rglob("*.tally") if not path.is_dir()) if root.is_dir() else []
        if any(path.name == output.name and path.resolve() == output for path in below):
            raise ValueError(f"the output {args.output} is also an input, in {root}; keep it outside that folder")
        for path in below or [root]:
            yield Input(str(path), item.weight, path.read_bytes() if args.send and path.is_file() else None)


def in_groups(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start:start + size] for start in range(0, len(items), size)]


def merge_tree(inputs: list[Input], args: argparse.Namespace) -> Any:
    delayed = import_module("dask").delayed

    command = [args.tally, "merge", *(["--sum-threads"] if args.sum_threads else [])]
    # A partial sum that cannot be read is never skipped.
    first_command = [*command, *(["--skip-bad"] if args.skip_bad else [])]
    level = [delayed(partial(merge, first_command, group), pure=False)() for group in in_groups(inputs, args.fan_in)]
    while len(level) > 1:
        level = [delayed(partial(merge, command, []), pure=False)(*group) for group in in_groups(level, args.fan_in)]
    return level[0]


def run(args: argparse.Namespace) -> None:
    connect = import_module("distributed").Client

    output = Path(args.output).resolve()
    inputs = list(find_inputs(args, output))
    if not inputs:
        raise ValueError("there is nothing to merge; name profiles or folders, or give a list of them with --list")
    if output.exists() and not output.is_file():
        raise ValueError(f"{args.output} is not a regular file; give -o the name of one")
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".tally-") as folder, connect(args.scheduler) as client:
        total: Sum = client.compute(merge_tree(inputs, args)).result()
        for message in dict.fromkeys(total.messages):
            print(message, file=sys.stderr)
        if total.profile is None:
            raise ValueError("there is no readable profile to sum")
        Path(folder, "sum").write_bytes(total.profile)
        Path(folder, "sum").replace(output)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="FILE_OR_DIR", help="profiles, or folders of them")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the profile to write")
    parser.add_argument("--scheduler", required=True, metavar="ADDRESS", help="as in tcp://HOST:8786")
    parser.add_argument("--tally", default="tally", metavar="PATH", help="tally on the workers (default: on PATH)")
    parser.add_argument("--send", action="store_true", help="send the inputs to workers that cannot read them")
    parser.add_argument("--fan-in", type=int, default=64, metavar="N", help="inputs of one merge (default: 64)")
    parser.add_argument("--weighted", action="append", default=[], metavar="N,PATH", help="as for `tally merge`")
    parser.add_argument("--list", action="append", default=[], metavar="FILE", help="as for `tally merge`")
    parser.add_argument("--skip-bad", action="store_true", help="as for `tally merge`")
    parser.add_argument("--sum-threads", action="store_true", help="as for `tally merge`")
    args = parser.parse_intermixed_args()
    if not 2 <= args.fan_in <= 1024:
        parser.error("--fan-in takes a number from 2 to 1024")
    return args


def main() -> int:
    args = parse_arguments()
    try:
        run(args)
    except ImportError as error:
        print(f"tally-dask-merge: {error}; run this with a Python that has Dask's `distributed`", file=sys.stderr)
        return 2
    except Exception as error:  # Dask raises again whatever a worker raised
        print(f"tally-dask-merge: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

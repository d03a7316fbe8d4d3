#!/usr/bin/env python3
"""Sum tally profiles on a Dask cluster, as a tree of `tally merge` calls.

The result has the same bytes as one local `tally merge`. The local tally finds the inputs and writes the output, so
both behave just as they do there. Partial sums travel through Dask and not through files, so those of a lost worker are
simply made again.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Sequence, TypeVar
from urllib.parse import urlsplit

Item = TypeVar("Item")

LOCAL_TALLY = Path(__file__).resolve().with_name("tally")


@dataclass(frozen=True)
class Input:
    path: str  # as the user gave it
    weight: int = 1
    absolute: str = ""
    content: bytes | None = None  # None if the worker reads the file itself


@dataclass(frozen=True)
class Sum:
    profile: bytes | None  # None if every input was bad
    bad: list[Input]


def run_merge(command: Sequence[str], inputs: Sequence[Input], **options: Any) -> subprocess.CompletedProcess[bytes]:
    """Contents are passed in files that have no name, so that a kill leaves no profile behind."""
    with ExitStack() as stack:
        names, descriptors, weighted = {}, [], []
        for item in inputs:
            path = item.absolute or item.path
            if item.content is not None:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.write(item.content)
                file.flush()
                descriptors.append(file.fileno())
                path = f"/dev/fd/{file.fileno()}"
                names[os.fsencode(path)] = os.fsencode(item.path)
            weighted.append(f"--weighted={item.weight},{path}")
        result = subprocess.run([*command, *weighted], pass_fds=descriptors, stderr=subprocess.PIPE, **options)
    result.stderr = re.sub(rb"/dev/fd/\d+", lambda match: names.get(match[0], match[0]), result.stderr)
    return result


def merge_group(command: list[str], skip_bad: bool, inputs: Sequence[Input], *parts: Sum) -> Sum:
    """Sums inputs, or else earlier sums."""
    merge = partial(run_merge, [*command, "-o", "-"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    bad = [item for part in parts for item in part.bad]
    good = [*inputs, *(Input("a partial sum", content=part.profile) for part in parts if part.profile is not None)]
    result = merge(good) if good else None
    if result is not None and result.returncode != 0 and skip_bad and inputs:
        failed = [item for item in inputs if merge([item]).returncode != 0]
        bad += [replace(item, absolute="", content=None) for item in failed]
        good = [item for item in inputs if item not in failed]
        result = merge(good) if good else None
    if result is not None and result.returncode != 0:
        said = result.stderr.decode(errors="replace").splitlines()
        raise RuntimeError(said[-1].removeprefix("tally: ") if said else f"tally ended with status {result.returncode}")
    return Sum(result.stdout if result is not None else None, bad)


def find_inputs(args: argparse.Namespace) -> list[Input]:
    command = [str(LOCAL_TALLY), "merge", "--dry-run", f"--output={args.output}",
               *(f"--weighted={text}" for text in args.weighted), *(f"--list={name}" for name in args.list),
               "--", *args.inputs]
    result = subprocess.run(command, stdout=subprocess.PIPE)
    if result.returncode != 0:
        sys.exit(result.returncode)
    inputs = []
    for line in result.stdout.splitlines():  # N,"path", with backslash escapes
        weight, quoted = line.split(b",", 1)
        path = os.fsdecode(quoted[1:-1].decode("unicode_escape").encode("latin-1"))
        inputs.append(Input(path, int(weight)))
    return inputs


def stays_local(item: Input, args: argparse.Namespace) -> bool:
    """A running total is added last, under tally's lock. tally itself reports an input that cannot be sent."""
    if not os.path.isfile(item.path) or (args.send and not os.access(item.path, os.R_OK)):
        return args.send or item.path == "-" or os.path.lexists(item.path) or item.path == args.output
    return os.path.exists(args.output) and os.path.samefile(item.path, args.output)


def in_groups(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start:start + size] for start in range(0, len(items), size)]


def merge_on_cluster(inputs: list[Input], args: argparse.Namespace) -> Sum:
    delayed, distributed = import_module("dask").delayed, import_module("distributed")

    inputs = [replace(item, absolute=os.path.join(os.getcwd(), item.path),
                      content=Path(item.path).read_bytes() if args.send else None) for item in inputs]
    # --thread and --since need the threads' ids, so those are then summed away only at the end.
    sum_threads = args.sum_threads and not args.thread and not args.since
    merge = partial(merge_group, [args.tally, "merge", *(["--sum-threads"] if sum_threads else [])], args.skip_bad)
    level = [delayed(partial(merge, group), pure=False)() for group in in_groups(inputs, args.fan_in)]
    while len(level) > 1:
        level = [delayed(partial(merge, []), pure=False)(*group) for group in in_groups(level, args.fan_in)]

    security = None
    if args.tls_ca_file:
        security = distributed.Security(tls_ca_file=args.tls_ca_file, tls_client_cert=args.tls_cert,
                                        tls_client_key=args.tls_key, require_encryption=True)
    with distributed.Client(args.scheduler, security=security) as client:
        address = urlsplit(client.scheduler.address)
        if address.scheme == "tcp" and address.hostname not in ("127.0.0.1", "::1", "localhost"):
            print("tally-dask-merge: warning: without TLS, anyone who can reach the cluster can read the profiles and "
                  "run code on it; see fleet.md", file=sys.stderr)
        total: Sum = client.compute(level[0]).result()
    return total


def run(args: argparse.Namespace) -> int:
    local: list[Input] = []
    remote: list[Input] = []
    for item in find_inputs(args):
        (local if stays_local(item, args) else remote).append(item)
    if remote:
        total = merge_on_cluster(remote, args)
        # tally tries the bad inputs again, so that the sum names them as missing, just as a local one would.
        local += total.bad
        if total.profile is not None:
            local.append(Input("the cluster's sum", content=total.profile))
            if args.skip_bad:  # which must not apply to this one, as it would if the workers' tally were newer
                merge_group([str(LOCAL_TALLY), "merge"], False, local[-1:])
    command = [str(LOCAL_TALLY), "merge", f"--output={args.output}"]
    command += ["--skip-bad"] * args.skip_bad + ["--sum-threads"] * args.sum_threads
    command += [f"--{name}={value}" for name in ("thread", "region", "since") for value in getattr(args, name)]
    result = run_merge(command, local)
    sys.stderr.buffer.write(result.stderr)
    return result.returncode


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="FILE_OR_DIR", help="profiles, or folders of them")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the profile to write, or - for stdout")
    parser.add_argument("--scheduler", required=True, metavar="ADDRESS", help="as in tls://HOST:8786")
    parser.add_argument("--tls-ca-file", metavar="FILE", help="the certificate that signed those of the cluster")
    parser.add_argument("--tls-cert", metavar="FILE", help="this client's certificate")
    parser.add_argument("--tls-key", metavar="FILE", help="its private key")
    parser.add_argument("--tally", default="tally", metavar="PATH", help="tally on the workers (default: on PATH)")
    parser.add_argument("--send", action="store_true", help="send the inputs to workers that cannot read them")
    parser.add_argument("--fan-in", type=int, default=64, metavar="N", help="inputs of one merge (default: 64)")
    for name, value in (("weighted", "N,PATH"), ("list", "FILE"), ("thread", "GLOB"), ("region", "GLOB"),
                        ("since", "EARLIER")):
        parser.add_argument(f"--{name}", action="append", default=[], metavar=value, help="as for `tally merge`")
    for name in ("skip-bad", "sum-threads"):
        parser.add_argument(f"--{name}", action="store_true", help="as for `tally merge`")
    args = parser.parse_intermixed_args()
    if not 2 <= args.fan_in <= 1024:
        parser.error("--fan-in takes a number from 2 to 1024")
    if bool(args.tls_ca_file) != bool(args.tls_cert) or (args.tls_key and not args.tls_cert):
        parser.error("TLS needs both --tls-ca-file and --tls-cert")
    return args


def main() -> int:
    args = parse_arguments()
    try:
        return run(args)
    except ImportError as error:
        print(f"tally-dask-merge: {error}; run this with a Python that has Dask's `distributed`", file=sys.stderr)
    except Exception as error:  # Dask raises again whatever a worker raised
        print(f"tally-dask-merge: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())

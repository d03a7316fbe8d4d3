"""The stand-in for valgrind. tests/programs/cases/standin compares its files with the real one's, and runs Qt Test."""

from __future__ import annotations

import os
import re
import signal
from pathlib import Path

import pytest
from harness import ROOT, TALLY, eventually, failure, run, tally
from native import build_text

CALLGRIND = ("valgrind", "--tool=callgrind")
FAMILY = r"""
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static volatile long sink;
__attribute__((noipa)) void *in_thread(void *unused) { for (int i = 0; i < 1000; i++) sink = rand(); return unused; }
__attribute__((noipa)) void in_child(void) { sink = 1; }
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, in_thread, 0);
  pthread_join(thread, 0);
  if (fork() == 0) return in_child(), 0;
  if (fork() == 0) execl("/bin/true", "true", NULL);
  int children = 0;
  while (wait(0) > 0) children++;
  return children;
}
"""


def texts() -> dict[str, str]:
    return {file.name: file.read_text() for file in Path().glob("callgrind.out.*") if file.stat().st_size}


@pytest.mark.parametrize("follows", ["no", "yes"])
def test_each_process_has_its_own_file(follows: str) -> None:
    tally(*CALLGRIND, f"--trace-children={follows}", build_text(FAMILY, "-g", "-pthread"), status=2)
    kinds = sorted((re.findall(r"(?m)^cmd: +(\S+)", text)[0], "in_child" in text) for text in texts().values())
    assert kinds == [("./prog", False), ("./prog", True), *[("true", False)] * (follows == "yes")]


def test_threads_and_stubs_are_as_in_callgrind() -> None:
    program = build_text(FAMILY, "-g", "-pthread", "-Wl,-z,now")
    lines = []
    for command in (CALLGRIND, (TALLY, *CALLGRIND)):
        pid = re.findall(r"==(\d+)==", run(*command, "--separate-threads=yes", program, status=2).stderr)[0]
        annotated = run("callgrind_annotate", f"callgrind.out.{pid}-02").stdout
        lines.append(re.findall(r"(?m)^ *([\d,]+) .*:in_thread ", annotated))
    assert lines[0] == lines[1] != []


def test_a_program_that_dies_has_its_file() -> None:
    tally(*CALLGRIND, build_text("int main(void) { return *(volatile int *)0; }"), status=-signal.SIGSEGV)
    assert len(texts()) == 1
    tally(*CALLGRIND, "sh", "-c", "kill -9 $$", status=-signal.SIGKILL)
    eventually(lambda: sum("totals:" in text for text in texts().values()) == 2)


@pytest.mark.parametrize("word", ["--tool=memcheck", "--collect-jumps=yes", "--no-such-option", "--cache-sim=perhaps"])
def test_what_cannot_be_honoured_is_named(word: str) -> None:
    assert word.split("=")[0] in failure(*CALLGRIND, word, "touch", "ran", status=1)
    assert not Path("ran").exists()


@pytest.mark.conda
def test_codspeeds_pytest_plugin() -> None:
    python = run(ROOT / "scripts/conda-env", "codspeed", "pytest-codspeed").stdout.strip() + "/bin/python"
    Path("test_sums.py").write_text(
        "def test_squares(benchmark):\n    benchmark(lambda: sum(i * i for i in range(50000)))\n"
        "def test_text(benchmark):\n    benchmark(lambda: [str(i) for i in range(30000)])\n")
    flags = """-q --tool=callgrind --trace-children=yes
        --cache-sim=yes --I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64
        --instr-atstart=no --collect-systime=nsec --read-inline-info=yes --compress-strings=no --combine-dumps=yes
        --dump-line=no --trace-children-skip=*esbuild --callgrind-out-file=%q{SIDE}.%p.out""".split()
    figures = []
    for side, folder in (("real", "/usr/bin"), ("ours", tally("valgrind", "--bin").stdout.strip())):
        env = {"CODSPEED_ENV": "runner", "CODSPEED_RUNNER_MODE": "instrumentation", "PYTHONHASHSEED": "0", "SIDE": side,
               "PYTHONDONTWRITEBYTECODE": "1", "PATH": "/usr/bin:/bin", "TALLY_CACHE": os.environ["TALLY_CACHE"]}
        run(f"{folder}/valgrind", *flags, python, "-m", "pytest", "--codspeed", "-p", "no:cacheprovider", env=env)
        text = "".join(file.read_text() for file in Path().glob(f"{side}.*.out"))
        figures.append({name: int(total) for name, total in
                        re.findall(r"(?s)Trigger: Client Request: \S*::(test_\w+).*?\ntotals: (\d+)", text)})
    assert len(figures[0]) == 2 and figures[1] == pytest.approx(figures[0], rel=0.01)

"""The cache of rewritten code."""

from __future__ import annotations

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from harness import TALLY, eventually, failure, run, tally
from native import build_text, calls, gap_kinds, record


@pytest.fixture(autouse=True)
def own_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TALLY_CACHE", str(tmp_path / "cache"))


def build_worker(times: int) -> str:
    source = f"__attribute__((noipa)) void work(void) {{}}\nvoid _start(void) {{ {'work();' * times} {EXIT} }}"
    return build_text(source, "-nostdlib", "-static")


EXIT = '__asm__("mov $60, %eax; xor %edi, %edi; syscall");'


def rewritten() -> dict[str, int]:
    return {file.name: file.stat().st_ino for file in Path("cache/rewritten").iterdir()}


def wait_for_tuning() -> None:
    """It goes on after tally has ended."""
    def is_tuning(process: Path) -> bool:
        with suppress(OSError):
            return ((process / "cmdline").read_bytes().startswith(b"tally-rewriter")
                    and os.environb[b"TALLY_CACHE"] in (process / "environ").read_bytes())
        return False
    eventually(lambda: not any(map(is_tuning, Path("/proc").glob("[0-9]*"))))


def test_files_are_known_by_content() -> None:
    record("--", build_worker(1))
    first = rewritten()
    Path("prog").rename("moved")
    record("--", "./moved")
    assert rewritten() == first
    record("--", build_worker(2))
    assert calls("work") == 2 and len(rewritten()) == 2


def test_a_module_is_tuned_again_only_for_a_run_that_uses_it_otherwise() -> None:
    program = build_text("""
        static volatile int sink;
        __attribute__((noipa)) void left(void) { sink++; }
        __attribute__((noipa)) void right(void) { sink--; }
        int main(int count, char **words) {
          if (count == 2) for (int i = 0; i < 20000000; i++) left();
          if (count == 3) for (int i = 0; i < 20000000; i++) right();
        }""")
    versions = [b""]
    for arguments, tunings in [([], 0), (["a"], 1), (["a"], 1), (["a", "b"], 2), (["a"], 2), (["a", "b"], 2)]:
        tally("record", "--", program, *arguments)
        assert calls("left") + calls("right") == (20_000_000 if arguments else 0)
        wait_for_tuning()
        versions.append(b"".join(file.read_bytes() for file in Path("cache/rewritten").glob("*.tuned")))
        assert len(set(versions)) == 1 + tunings
    assert "--tune" in failure("record", "--tune", "--repeatable", "--", program, status=125)


def test_a_large_module_is_tuned_once_its_runs_add_up() -> None:
    # 250,000 blocks are worth tuning after 125 million instructions, and a run has 70 million.
    program = build_text(f"""
        void large(void) {{ __asm__(".rept 250000; jz 1f; 1:; .endr"); }}
        void _start(void) {{ __asm__("mov $35000000, %ecx; 1: dec %ecx; jnz 1b"); {EXIT} }}""", "-nostdlib", "-static")
    for files in (1, 2, 2):
        tally("record", "--", program)
        wait_for_tuning()
        assert len(rewritten()) == files


def test_many_recordings_share_a_cold_cache() -> None:
    program = build_text("__attribute__((noipa)) void work(void) {}\nint main(void) { work(); }")
    runs = [subprocess.Popen([TALLY, "record", "-o", f"{n}.tally", "--", program]) for n in range(6)]
    assert [process.wait() for process in runs] == [0] * 6
    assert calls("work", *Path().glob("*.tally")) == 6 and len(rewritten()) == 3


def test_the_limit_drops_what_was_used_longest_ago(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TALLY_CACHE_LIMIT", "200K")
    for times in range(1, 8):
        record("--", build_worker(times))
        assert sum(file.lstat().st_blocks for file in Path("cache").glob("*/*")) * 512 <= 200 * 1024
    newest = rewritten()
    record("--", "./prog")
    assert 1 <= len(newest) < 7 and rewritten() == newest
    monkeypatch.setenv("TALLY_CACHE_LIMIT", "lots")
    assert "TALLY_CACHE_LIMIT" in failure("cache")


def test_clear_removes_only_the_caches_own_files() -> None:
    record("--", build_worker(1))
    Path("cache/originals/notes.txt").write_text("mine")
    assert "Rewritten files  1" in tally("cache").stdout
    assert "Rewritten files  0" in tally("cache", "--clear").stdout
    assert [file.name for file in Path("cache").glob("*/*")] == ["notes.txt"]


def build_slow_to_rewrite() -> str:
    source = f'void large(void) {{ __asm__(".fill 3000000, 2, 0x74"); }}\nvoid _start(void) {{ {EXIT} }}'
    return build_text(source, "-nostdlib", "-static")


def rewriter_of(process: subprocess.Popen[bytes]) -> int:
    def child(pid: int) -> int:
        children = Path(f"/proc/{pid}/task/{pid}/children")
        eventually(lambda: children.read_text() != "")
        return int(children.read_text())
    recorder = child(process.pid)
    rewriter = child(recorder)
    # Until its exec, a stop would hold up the recorder too.
    eventually(lambda: Path(f"/proc/{rewriter}/cmdline").read_text() != Path(f"/proc/{recorder}/cmdline").read_text())
    return rewriter


def test_slow_rewriting_shows_one_whole_line_on_a_terminal_and_ends_at_once_on_ctrl_c() -> None:
    ours, theirs = pty.openpty()
    command = ["env", "--default-signal=INT", TALLY, "record", "--", build_slow_to_rewrite()]
    with subprocess.Popen(command, stderr=theirs, start_new_session=True) as process:
        rewriter = rewriter_of(process)
        os.kill(rewriter, signal.SIGSTOP)
        assert re.fullmatch(rb"tally: rewriting prog [^\r\x1b]*\r\n", os.read(ours, 4096))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert not Path(f"/proc/{rewriter}").exists() and not Path("profile.tally").exists() and not rewritten()


def test_a_crash_of_the_rewriter_is_tallys_own_fault() -> None:
    with subprocess.Popen([TALLY, "record", "--", build_slow_to_rewrite()]) as process:
        os.kill(rewriter_of(process), signal.SIGKILL)
        assert process.wait() == 0
    assert gap_kinds() == {"own_fault", "uncounted_process"}


def test_it_works_with_no_home() -> None:
    script = 'mount -t tmpfs none /root; env -i "$0" record -- "$1"; ls /root/.cache/tally'
    listing = run("unshare", "--map-root-user", "--mount", "sh", "-ec", script, TALLY, build_worker(3)).stdout
    assert "rewritten" in listing and calls("work") == 3

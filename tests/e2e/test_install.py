"""`make install`, `make package` and the demo, and the help, man page and completions that come with tally."""

from __future__ import annotations

import fcntl
import json
import os
import pty
import re
import select
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterator

import pytest

from harness import ROOT, TALLY, Completed, failure, run, tally

NOBODY = 65534
PLUGINS = ["disassembler.so", "tally-llvm.so", "tally-qemu.so"]


def make(*argv: object) -> Completed:
    """Runs a target on the build under test, as it is."""
    return run("make", "-s", "-C", ROOT, "--old-file=all", f"BUILD={TALLY.parent}", *argv)


@pytest.fixture(scope="module")
def prefix() -> Iterator[Path]:
    """An install that was staged with DESTDIR and then moved, in a folder that anyone can read."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)
        make("install", f"DESTDIR={folder}/staged", "PREFIX=/opt/tally")
        yield (folder / "staged/opt/tally").rename(folder / "moved here")


def unprivileged(prefix: Path) -> dict[str, Any]:
    """Options for run(): a user who is not root, in a new home, with the install on PATH."""
    home = Path(tempfile.mkdtemp(dir=prefix.parent))
    options: dict[str, Any] = {"cwd": home, "env": {"HOME": str(home), "PATH": f"{prefix}/bin:/usr/bin:/bin"}}
    if os.getuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        options.update(user=NOBODY, group=NOBODY, extra_groups=[])
    return options


def helps() -> dict[str, str]:
    names = re.findall(r"^  (\w+)  ", tally("--help").stdout, re.M)
    assert {"record", "report", "cache"} <= set(names)
    return {name: tally(name, "--help").stdout for name in names}


def test_records_and_reports_without_root(prefix: Path) -> None:
    user = unprivileged(prefix)
    assert run("tally", "record", "--", "id", "-u", **user).stdout.strip() not in ("", "0")
    modules = json.loads(run("tally", "report", "--by", "module", "--format", "json", **user).stdout)
    assert any(row["module"] == "/usr/bin/id" and row["exact"] and row["instructions"] > 0 for row in modules)
    assert any((user["cwd"] / ".cache/tally").iterdir())


def test_finds_its_plugins(prefix: Path) -> None:
    user = unprivileged(prefix)
    assert run("tally", "plugin", **user).stdout == f"{prefix}/lib/tally/tally-llvm.so\n"
    (user["cwd"] / "exit.s").write_text(".globl _start\n_start: li a0, 0\nli a7, 93\necall\n")
    run("riscv64-linux-gnu-gcc", "-nostdlib", "-static", "exit.s", "-o", "exit", **user)
    run("tally", "record", "--guest", "exit", "--", "qemu-riscv64", "./exit", **user)
    rows = json.loads(run("tally", "report", "--by", "instruction", "--format", "json", **user).stdout)
    assert [row["count"] for row in rows] == [1, 1, 1]
    assert "ecall" in run("tally", "annotate", **user).stdout


def test_is_whole_and_needs_no_checkout(prefix: Path) -> None:
    assert sorted(path.name for path in (prefix / "lib/tally").iterdir()) == [*PLUGINS, "valgrind"]
    assert (prefix / "lib/tally/valgrind/valgrind").resolve() == prefix / "bin/tally"
    assert "--scheduler" in run("tally-dask-merge", "--help", **unprivileged(prefix)).stdout
    assert sorted(os.listdir(prefix / "share/doc/tally/docs")) == sorted(os.listdir(ROOT / "docs"))
    for binary in [prefix / "bin/tally", *(prefix / "lib/tally").glob("*.so")]:
        assert str(TALLY.parent) not in run("readelf", "--dynamic", binary).stdout + run("ldd", binary).stdout


def test_help_has_examples_and_fits_a_terminal() -> None:
    for name, text in helps().items():
        prose, examples = text.split("\nExamples:\n")
        assert f"Usage: tally {name} " in prose and f"tally {name}" in examples
        assert max(len(line) for line in prose.splitlines()) <= 80, name
        assert tally("help", name).stdout == text
    assert "'frobnicate' is not a command" in failure("help", "frobnicate")


def test_man_page_has_all_of_the_help(prefix: Path) -> None:
    settings = {"PATH": os.environ["PATH"], "MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    result = run("man", "--warnings=w", "-M", prefix / "share/man", "tally", env=settings)
    assert result.stderr == ""
    page = "".join(result.stdout.split())
    for text in helps().values():
        for line in text.splitlines():
            if not line.startswith(("Arguments:", "Options:", "  -h, ")):
                assert "".join(line.removeprefix("Usage:").split()) in page
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.cc"))
    variables = set(re.findall(r'getenv\("(TALLY_(?!TEST_)\w+)"', sources))
    assert variables and not {name for name in variables if name not in page}


def read_until(terminal: int, pattern: str) -> re.Match[str]:
    seen = ""
    while not (match := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096).decode(errors="replace")
    return match


COMPLETIONS = {
    "tally ann": "tally annotate",
    "tally record --sta": "tally record --stacks",
    "tally report --by bot": "tally report --by bottom-up",
    "tally export --format=perf": "tally export --format=perfetto",
    "tally report sam": "tally report sample.tally",
    "tally record -o sam": "tally record -o sample.tally",
    "tally record -o out -- sha256s": "tally record -o out -- sha256sum",
    "tally record -- sha256sum sam": "tally record -- sha256sum sample.tally",
}

SHELLS = {
    "bash": (["--norc"], "source '{}/share/bash-completion/completions/tally'"),
    "zsh": (["-f"], "bindkey -e; fpath=('{}/share/zsh/site-functions' $fpath); autoload compinit; compinit -D -u"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(prefix: Path, shell: str) -> None:
    Path("sample.tally").touch()
    flags, set_up = SHELLS[shell]
    terminal, other_end = pty.openpty()
    settings = {"PATH": "/usr/bin:/bin", "HOME": os.getcwd(), "TERM": "dumb", "PS1": "ready> "}
    with subprocess.Popen(["setsid", "--ctty", shell, *flags], stdin=other_end, stdout=other_end, stderr=other_end,
                          env=settings) as process:
        try:
            read_until(terminal, "ready> ")
            os.write(terminal, f"{set_up.format(prefix)}; PS1='set'' up> '\n".encode())
            read_until(terminal, "set up> ")
            for typed, completed in COMPLETIONS.items():
                # Tab, then Ctrl-A to put `echo` before the line.
                os.write(terminal, f"{typed}\t\x01echo line''=\n".encode())
                assert read_until(terminal, r"(?s)line=(.*?)\r\n.*set up> ")[1] == completed
        finally:
            process.kill()
            os.close(terminal)
            os.close(other_end)


def test_fish_completes(prefix: Path) -> None:
    Path("sample.tally").touch()
    script = prefix / "share/fish/vendor_completions.d/tally.fish"
    for typed, completed in COMPLETIONS.items():
        result = run("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", script, typed)
        assert result.stderr == ""
        assert completed.split()[-1] in [line.split("\t")[0] for line in result.stdout.splitlines()], typed


@pytest.fixture(scope="module")
def packages() -> Path:
    """The folder that `make package` has filled. All processes of a test run share it."""
    folder = Path(os.environ["TALLY_CACHE"]).with_name("packages")
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            make("package", f"PACKAGE_DIR={folder}")
    return folder


def test_debian_package(packages: Path) -> None:
    [package] = packages.glob("tally_*_amd64.deb")
    listing = [line.split() for line in run("dpkg-deb", "--contents", package).stdout.splitlines()]
    assert {row[1] for row in listing} == {"root/root"}
    assert {row[5].removeprefix("./usr/") for row in listing} >= {
        "bin/tally", "bin/tally-dask-merge", "share/man/man1/tally.1.gz", "share/doc/tally/copyright",
        "share/bash-completion/completions/tally", "share/zsh/vendor-completions/_tally",
        "share/fish/vendor_completions.d/tally.fish", *(f"lib/tally/{name}" for name in PLUGINS)}

    run("dpkg-deb", "--extract", package, "root")
    assert run("root/usr/bin/tally", "--version").stdout == "tally " + run("dpkg-deb", "-f", package, "Version").stdout
    depends = {entry.split()[0] for entry in run("dpkg-deb", "-f", package, "Depends").stdout.split(",")}
    dynamic = run("readelf", "--dynamic", "root/usr/bin/tally", *Path("root/usr/lib/tally").glob("*.so")).stdout
    libraries = set(re.findall(r"Shared library: \[(.*)\]", dynamic))
    assert "libc.so.6" in libraries
    for library in libraries:
        owners = run("dpkg-query", "--search", f"*/x86_64-linux-gnu/{library}").stdout
        assert depends & {line.split(":")[0] for line in owners.splitlines()}, library


def unpack(packages: Path, place: Path) -> Path:
    [tarball] = packages.glob("tally-*-linux-x86_64.tar.gz")
    place.mkdir(parents=True)
    run("tar", "--extract", "--strip-components=1", "--file", tarball, "--directory", place)
    return place


def check_tarball_in_root(packages: Path, program: list[str], library: str) -> str:
    """Records `program` where the folder `root` is all that there is, and gives its output."""
    unpack(packages, Path("root/opt/moved here"))
    for name in ("dev", "proc", "tmp"):
        Path("root", name).mkdir(exist_ok=True)
    enter = 'mount --rbind /dev root/dev; mount --rbind /proc root/proc; exec chroot root "$@"'

    def inside(*argv: str) -> str:
        return run("unshare", "--map-root-user", "--mount", "sh", "-ec", enter, "sh", *argv,
                   env={"PATH": "/usr/sbin:/usr/bin", "HOME": "/tmp"}).stdout

    own = "/opt/moved here/bin/tally"
    output = inside(own, "record", "--stacks", "--", *program)
    assert output == inside(*program)
    modules = json.loads(inside(own, "report", "--by", "module", "--format", "json"))
    assert all(row["exact"] and row["instructions"] > 0 for row in modules if row["module"] != "[vdso]")
    assert {program[0], library} <= {row["module"] for row in modules}
    assert not [row for row in modules if row["module"].startswith("/opt")]
    assert "ret" in inside(own, "annotate", "--module", library)
    return output


def test_tarball_runs_where_there_is_only_musl(packages: Path) -> None:
    loader = "/lib/ld-musl-x86_64.so.1"
    Path("root/lib").mkdir(parents=True)
    shutil.copy(loader, "root/lib")
    Path("hello.c").write_text('#include <stdio.h>\nint main(int argc) { printf("hello %d", argc); }')
    run("musl-gcc", "-w", "hello.c", "-o", "root/hello")
    assert check_tarball_in_root(packages, ["/hello"], loader) == "hello 1"


@pytest.mark.conda
@pytest.mark.parametrize("version, library", [("2.28", "libc-2.28.so"), ("2.39", "libc.so.6")])
def test_tarball_runs_on_another_glibc(packages: Path, version: str, library: str) -> None:
    folder = run(ROOT / "scripts/conda-env", f"sysroot-{version}", f"sysroot_linux-64={version}").stdout.strip()
    sysroot = Path(folder, "x86_64-conda-linux-gnu/sysroot")
    Path("root/lib64").mkdir(parents=True)
    run("cp", "--no-dereference", *(sysroot / "lib64").glob("*.so*"), sysroot / "usr/bin/getconf", "root/lib64")
    output = check_tarball_in_root(packages, ["/lib64/getconf", "GNU_LIBC_VERSION"], f"/lib64/{library}")
    assert output == f"glibc {version}\n"


def test_tarball_leaves_the_loaders_variables_to_the_program(packages: Path) -> None:
    link = Path("tally").absolute()
    link.symlink_to(unpack(packages, Path("unpacked")).absolute() / "bin/tally")
    Path("greet.c").write_text('__attribute__((constructor)) void greet(void) { write(1, "hi\\n", 3); }')
    run("gcc", "-shared", "-include", "unistd.h", "-fPIC", "greet.c", "-o", "greet.so")
    env = {"LD_PRELOAD": "./greet.so", "LD_BIND_NOW": "1", "TALLY_CACHE": os.environ["TALLY_CACHE"]}
    assert run(link, "--version", env=env).stdout == tally("--version").stdout
    assert run(link, "record", "--", "/usr/bin/env", env=env).stdout == run("/usr/bin/env", env=env).stdout

    os.truncate("unpacked/lib/tally/system/tally", 100_000)
    assert "is damaged" in run(link, "--version", status=125).stderr
    shutil.copy(link, "alone")
    assert "must be unpacked with" in run("./alone", "--version", status=125).stderr


def test_tarball_holds_what_its_plugins_need(packages: Path) -> None:
    folder = unpack(packages, Path("unpacked")).resolve()
    for name in ("tally-llvm.so", "tally-qemu.so"):
        found = dict(re.findall(r"(\S+)\.so\S* => (\S+)", run("ldd", folder / "lib/tally" / name).stdout))
        outside = {library for library, path in found.items() if not path.startswith(str(folder))}
        assert outside == {"libc", "libgcc_s", "libm", "libstdc++"}, name
    assert any(path.name.startswith("glibc_") for path in (folder / "share/doc/tally/licences").iterdir())

    Path("exit.s").write_text(".globl _start\n_start: li a0, 0\nli a7, 93\necall\n")
    run("riscv64-linux-gnu-gcc", "-nostdlib", "-static", "exit.s", "-o", "exit")
    run(folder / "bin/tally", "record", "--guest", "exit", "--", "qemu-riscv64", "./exit")
    assert "ecall" in run(folder / "bin/tally", "annotate").stdout


def test_demo_and_what_it_suggests() -> None:
    shutil.copytree(ROOT / "demo", "demo")
    shown, suggested = run("demo/run", TALLY).stdout.split("Try next:\n")
    assert "sqlite3VdbeExec" in shown
    for line in suggested.splitlines():
        if "YOUR_PROGRAM" not in line:
            run("sh", "-c", line)
    assert Path("profile.html").stat().st_size > 0

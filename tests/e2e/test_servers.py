"""Debian's own servers, started as their packages start them, but on loopback ports and with folders of their own.

As root they change their user, and sshd also its root folder and its seccomp filter.
"""

from __future__ import annotations

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import TALLY, eventually, report, run, tally
from native import calls, gap_kinds

IS_ROOT = os.geteuid() == 0


@pytest.fixture
def port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@pytest.fixture
def folder() -> Iterator[Path]:
    """One that the server's own user can reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def recorded(port: int, *command: object, flags: tuple[str, ...] = ("--stacks",)) -> Iterator[None]:
    """The body must make the server end."""
    words = ["timeout", 300, TALLY, "record", "--no-tuning", "--wait-for-children", *flags, "--", *command]
    with subprocess.Popen([str(word) for word in words], stdin=subprocess.DEVNULL) as recorder:
        eventually(lambda: is_listening(port) or recorder.poll() is not None)
        yield
        assert recorder.wait(120) == 0


def test_nginx(folder: Path, port: int) -> None:
    (folder / "index.html").write_text("hello")
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "conf").write_text(f"""{"user www-data;" * IS_ROOT} worker_processes 2; pid {folder}/pid; events {{}}
        http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; root {folder}; }} }}""")
    nginx = ["/usr/sbin/nginx", "-c", folder / "conf", "-e", folder / "log"]
    with recorded(port, *nginx, "-g", "daemon on; master_process on;"):
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answers = [opener.open(f"http://127.0.0.1:{port}/index.html").read() for _ in range(25)]
        finally:
            eventually((folder / "pid").exists)
            run(*nginx, "-s", "quit")
    assert answers == [b"hello"] * 25 and calls("ngx_http_process_request") == 25 and gap_kinds() == set()


def test_postgresql(folder: Path, port: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PG_CLUSTER_CONF_ROOT", str(folder))
    version = max(path.name for path in Path("/usr/lib/postgresql").iterdir())
    user = "postgres" if IS_ROOT else pwd.getpwuid(os.geteuid()).pw_name
    shutil.chown(folder, user)
    run("pg_createcluster", "-u", user, "-d", folder / "data", "-l", folder / "log", "-s", folder, "-p", port,
        "-o", "listen_addresses=localhost", "-o", f"external_pid_file={folder}/pid", "-o", "ssl=off", "-o", "jit=off",
        "--start-conf=manual", version, "tallytest", "--", "--auth=trust", "--no-sync")
    control = ["pg_ctlcluster", "--skip-systemctl-redirect", version, "tallytest"]
    client = ["-h", "127.0.0.1", "-p", port, "-U", user, "-d", "postgres"]
    with recorded(port, "sh", "-c", '"$@" start; touch started', "sh", *control):
        try:
            eventually(Path("started").exists)
            sums = [run("psql", *client, "-XAtc", "select sum(gcd(i, 6)) from generate_series(1, 600) i").stdout
                    for _ in range(3)]
        finally:
            run(*control, "stop")
    assert sums == ["1500\n"] * 3 and calls("int4gcd") == 1800
    assert gap_kinds() <= {"cut_off"}


def test_openssh(folder: Path, port: int) -> None:
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "conf").write_text(f"""ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile {folder}/pid
        AuthorizedKeysFile {folder}/user.pub\nStrictModes no
        PasswordAuthentication no\nKbdInteractiveAuthentication no\n""")
    if IS_ROOT:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)
    with recorded(port, "/usr/sbin/sshd", "-D", "-f", folder / "conf"):
        try:
            answer = run("ssh", "-F", "none", "-i", folder / "user", "-p", port, "-o", "StrictHostKeyChecking=no", "-o",
                         "UserKnownHostsFile=/dev/null", "-o", "IdentityAgent=none", "127.0.0.1", "factor 1001").stdout
        finally:
            eventually((folder / "pid").exists)
            run("kill", (folder / "pid").read_text().strip())
    assert answer.endswith("1001: 7 11 13\n")
    processes = report("process")
    assert sum(row["name"] == "sshd" for row in processes) >= 4 and any(row["name"] == "factor" for row in processes)
    assert gap_kinds() <= {"cut_off"}


def test_the_cost_of_one_request_to_redis(port: int) -> None:
    def load(requests: int) -> None:
        run("redis-benchmark", "-h", "127.0.0.1", "-p", port, "-t", "get", "-n", requests, "-c", 1, "-q")

    def cost(earlier: str, later: str) -> float:
        return float(sum(row["instructions"]
                         for row in report("module", later, "--since", earlier, "--per", "getCommand")))

    with recorded(port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--hz", 1,
                  "--dynamic-hz", "no", "--pidfile", "pid", "--loglevel", "warning", flags=()):
        try:
            for name, requests in (("a", 1000), ("b", 10_000), ("c", 30_000)):
                load(requests)
                tally("control", Path("pid").read_text().strip(), "dump", name)
        finally:
            run("redis-cli", "-h", "127.0.0.1", "-p", port, "shutdown", "nosave")
    print(cost("a", "b"), cost("b", "c"))
    assert cost("a", "b") == pytest.approx(cost("b", "c"), rel=0.01) and cost("a", "b") > 1000

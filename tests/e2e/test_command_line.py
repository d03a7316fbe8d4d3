"""What all commands share."""

from harness import failure, tally


def test_version() -> None:
    assert tally("--version").stdout.startswith("tally 1.")


def test_unknown_command() -> None:
    assert "'frobnicate' is not a command" in failure("frobnicate")

"""Decodes a Perfetto trace and replays its slices, checking the rules by which Perfetto itself drops events."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator

SUSPENDED = "[suspended]"


@dataclass
class Track:
    name: str
    pid: int
    tid: int
    weights: Counter[str] = field(default_factory=Counter)  # nanoseconds in the last frame of each `a;b;c`
    slices: list[tuple[str, int, int]] = field(default_factory=list)  # name, begin, end
    open: list[tuple[str, int]] = field(default_factory=list)
    time: int = 0


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7


def fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        key, at = read_varint(data, at)
        value, at = read_varint(data, at)
        if key & 7 == 0:
            yield key >> 3, value
        else:
            assert key & 7 == 2 and at + value <= len(data)
            yield key >> 3, data[at:at + value]
            at += value


def replay_event(track: Track, time: int, name: str | None) -> None:
    """Begin the slice `name`, or end the innermost one."""
    assert time >= track.time, "time goes back"
    if time > track.time and track.open and track.open[-1][0] != SUSPENDED:
        track.weights[";".join(frame for frame, _ in track.open)] += time - track.time
    track.time = time
    if name is None:
        track.slices.append((*track.open.pop(), time))
    else:
        track.open.append((name, time))


def read_tracks(path: Path | str) -> list[Track]:
    names: dict[int, str] = {}
    tracks: dict[int, Track] = {}
    for number, (tag, content) in enumerate(fields(Path(path).read_bytes())):
        packet = dict(fields(content))
        assert tag == 1 and packet[10] != 0, "a packet needs a sequence id"
        assert packet[13] == (2 if number else 1), "only the first packet clears the interned names"
        for _, entry in fields(packet.get(12, b"")):
            interned = dict(fields(entry))
            names[interned[1]] = interned.get(2, b"").decode()
        if 60 in packet:
            descriptor = dict(fields(packet[60]))
            thread = dict(fields(descriptor[4]))
            tracks[descriptor[1]] = Track(thread.get(5, b"").decode(), thread[1], thread[2])
        if 11 in packet:
            event = dict(fields(packet[11]))
            replay_event(tracks[event[11]], packet[8], names[event[10]] if event[9] == 1 else None)
    assert not any(track.open for track in tracks.values()), "a slice never ends"
    assert len({track.tid for track in tracks.values()}) == len(tracks), "two tracks share a thread id"
    return list(tracks.values())


def replayed_weights(path: Path | str) -> Counter[str]:
    """What `collapsed_weights` gives for the same profile, when an instruction takes a nanosecond."""
    return sum((track.weights for track in read_tracks(path)), Counter())


def collapsed_weights(path: Path | str) -> Counter[str]:
    weights: Counter[str] = Counter()
    for line in Path(path).read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        weights[stack] += int(weight)
    return +weights

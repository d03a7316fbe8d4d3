"""Compares a native profile's stacks with its flat counts.

The two come from different counters: the runtime adds up each frame's instructions, and the solver finds each block's.
tally makes their totals agree, so only a comparison function by function can show a fault.
"""

from __future__ import annotations

from bisect import bisect
from collections import Counter, defaultdict

from harness import tally

Place = tuple[str, int]  # a module and an address

# With any other gap, the profile itself says that the two may differ.
HARMLESS_GAPS = {"uncounted_code", "uncounted_process"}


def place_of(word: str, module: str = "") -> Place:
    other, _, address = word.rpartition(":")
    return other or module, int(address, 16)


def misplaced_instructions(*profiles: object) -> dict[Place, int]:
    """For each function whose stacks and blocks disagree: by how many instructions the stacks exceed the blocks."""
    excess: Counter[Place] = Counter()
    starts: dict[str, list[int]] = defaultdict(list)
    frames: set[Place] = set()
    edges: list[tuple[str, Place, Place]] = []
    for line in tally("dump", *profiles).stdout.splitlines():
        kind, *words = line.split() or [""]
        if kind == "gap" and words[0] not in HARMLESS_GAPS:
            return {}
        if kind == "module":
            module = words[0]
        elif kind == "function":
            function = place_of(words[0], module)
            starts[module].append(function[1])
        elif kind == "block":
            excess[function] -= int(words[1]) * (len(words) - 3)
        elif kind in ("jump", "fall"):
            edges.append((kind, function, place_of(words[1], module)))
        elif kind == "frame" and ":" in words[1]:
            excess[place_of(words[1])] += int(words[3])
            frames.add(place_of(words[1]))

    # Control can pass into a cold part, or into another function's body, with no new frame. The two then count as one.
    leaders: dict[Place, Place] = {}

    def leader_of(place: Place) -> Place:
        while place in leaders:
            place = leaders[place]
        return place

    for kind, source, (module, address) in edges:
        if (kind == "fall" or (module, address) not in frames) and (index := bisect(starts[module], address)) > 0:
            one, other = leader_of(source), leader_of((module, starts[module][index - 1]))
            if one != other:
                leaders[one] = other
    sums: Counter[Place] = Counter()
    for function, count in excess.items():
        sums[leader_of(function)] += count
    return {function: count for function, count in sums.items() if count != 0}

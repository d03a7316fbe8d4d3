"""Usage: scripts/layers.py SOURCE_FOLDER

Fails if a source file includes a header of a higher layer, or of another group in its own layer.
docs/architecture.md has the picture.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

# From the bottom up. Groups in one row are peers, which do not know each other.
LAYERS = [["base"], ["profile"], ["binary"], ["compiler", "native", "qemu", "views"], ["tool"]]
HEIGHT = {group: height for height, groups in enumerate(LAYERS) for group in groups}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def findings(root: Path) -> list[str]:
    found = [f"{entry}: not a group of the architecture" for entry in root.iterdir() if entry.name not in HEIGHT]
    for file in sorted(path for group in HEIGHT for path in (root / group).rglob("*") if path.is_file()):
        own = file.relative_to(root).parts[0]
        for number, line in enumerate(file.read_text(errors="replace").splitlines(), 1):
            include = INCLUDE.match(line)
            if include is None:
                continue
            other = include[1].split("/")[0]
            if other == "..":
                found.append(f"{file}:{number}: name the header by its path from {root}")
            elif other != own and HEIGHT.get(other, -1) >= HEIGHT[own]:
                found.append(f"{file}:{number}: {own} may not include {include[1]}; includes point down only")
    return found


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit("\n".join(findings(Path(sys.argv[1]))) or None)

"""CPython's training run: parsing, compiling, regular expressions, JSON, text and containers."""
import ast
import collections
import heapq
import inspect
import json
import re
import string
import textwrap


class Census(ast.NodeVisitor):
    def __init__(self):
        self.kinds = collections.Counter()

    def generic_visit(self, node):
        self.kinds[type(node).__name__] += 1
        super().generic_visit(node)


def shortest_paths(size):
    distances, queue = {}, [(0, (0, 0))]
    while queue:
        distance, (x, y) = heapq.heappop(queue)
        if (x, y) in distances:
            continue
        distances[x, y] = distance
        for step in (x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1):
            if 0 <= min(step) and max(step) < size:
                heapq.heappush(queue, (distance + 1 + (step[0] * 31 + step[1] * 17) % 7 / 3, step))
    return sum(distances.values())


def lookups(table, keys):
    for key in keys:
        try:
            yield table[key]
        except KeyError:
            yield 0


census = Census()
for module in ast, collections, inspect, string, textwrap:
    source = inspect.getsource(module)
    tree = ast.parse(source)
    census.visit(tree)
    compile(ast.unparse(tree), module.__name__, "exec")
    words = collections.Counter(word.lower() for word in re.findall(r"[A-Za-z_]\w+", source))
    rows = [{"word": word, "count": count, "share": count / len(words)} for word, count in sorted(words.items())]
    assert json.loads(json.dumps(rows, indent=1)) == rows
    lines = textwrap.wrap(" ".join(f"{row['word']}={row['count']:03d}" for row in rows), 60)
    print(module.__name__, len(lines), sum(lookups(words, source.split())), len(set(source.encode().split())))
print(census.kinds.most_common(3), round(shortest_paths(60)))

"""CPython's measured run. It shares no code and no data with train.py."""
import argparse
import configparser
import dataclasses
import difflib
import html.parser
import io
import itertools
import pprint
import shlex
import tokenize
from pathlib import Path


@dataclasses.dataclass(order=True, frozen=True)
class Token:
    kind: int
    text: str


class Depth(html.parser.HTMLParser):
    depth = deepest = 0

    def handle_starttag(self, tag, attributes):
        self.depth += 1
        self.deepest = max(self.deepest, self.depth)

    def handle_endtag(self, tag):
        self.depth -= 1


for module in argparse, configparser, difflib, pprint:
    text = Path(module.__file__).read_text()
    tokens = sorted(Token(token.type, token.string) for token in tokenize.generate_tokens(io.StringIO(text).readline))
    groups = {kind: [token.text for token in group] for kind, group in itertools.groupby(tokens, lambda t: t.kind)}
    old = text.splitlines()[:400]
    new = [line.replace("self", "this") if number % 7 == 0 else line for number, line in enumerate(old)]
    parser = Depth()
    parser.feed(difflib.HtmlDiff().make_table(old, new))
    words = shlex.split(shlex.join(old))
    print(len(tokens), len(pprint.pformat(groups)), parser.deepest, len(words))
print(sum(10**300 // (n * n) for n in range(1, 20000)) / 10**300)

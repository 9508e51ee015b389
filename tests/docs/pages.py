"""The manual's pages, and the samples on them.

A sample is a `python` block, or a command that starts with `trtkit` in an `sh` block. An HTML comment just before a
block, which readers do not see, may say one or both of these:

    <!-- needs: gpu torch -->   It runs only where these are at hand; see NEEDS. Elsewhere only its names are checked.
    <!-- exits: 1 -->           Its commands end with this status rather than 0.
"""

import functools
import itertools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

PACKAGES = {"cupy", "jax", "polygraphy", "tensorflow", "tensorrt", "torch", "torchvision", "tritonclient"}
NEVER_AT_HAND = {"server", "plugin", "tf-trt"}
NEEDS = {"gpu", *PACKAGES, *NEVER_AT_HAND}


@dataclass(frozen=True)
class Sample:
    page: Path
    line: int
    text: str
    arguments: list[str] | None  # of a command
    needs: frozenset[str]
    status: int

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def samples(page):
    marks = {}
    for token in tokens(page):
        if token.type == "html_block":
            marks |= re.findall(r"<!--\s*(needs|exits):(.*?)-->", token.content)
            continue
        if token.type == "fence":
            needs = frozenset(marks.get("needs", "").replace(",", " ").split())
            assert needs <= NEEDS, f"{page.name}:{token.map[0]} may need only {sorted(NEEDS)}"
            line, status = token.map[0] + 2, int(marks.get("exits", 0))
            if token.info in ("python", "py"):
                yield Sample(page, line, token.content, None, needs, status)
            elif token.info in ("sh", "bash", "shell"):
                for words in _commands(token.content):
                    yield Sample(page, line, shlex.join(words), words[1:], needs, status)
        marks = {}


def _commands(script):
    """Those of trtkit, without their pipes and redirections."""
    for line in script.replace("\\\n", " ").splitlines():
        if re.match(r"\s*trtkit\b", line):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for _, group in itertools.groupby(lexer, lambda word: word in ("|", "||", "&&", ";", ">", ">>")):
                if (words := list(group))[0] == "trtkit":
                    yield words

#!/usr/bin/env python3
"""Compares the crate's public API, as read from rustdoc's HTML pages, with the snapshot in .ci/api.txt.

Usage: api.py [--write]. With --write it takes a new snapshot instead.
"""

import difflib
import html
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SNAPSHOT = ROOT / ".ci/api.txt"
# The HTML of a declaration, an `impl` header, an associated item or a re-export.
SIGNATURE = re.compile(
    r'<pre class="rust item-decl">(?P<item>.*?)</pre>'
    r'|<h3 class="code-header">(?P<impl>impl.*?)</h3>'
    r'|<section id="[^"]*" class="(?:method|associatedconstant|associatedtype)">.*?<h4 class="code-header">(?P<member>.*?)</h4>'
    r'|<dt id="reexport[^"]*"><code>(?P<export>.*?)</code>',
    re.DOTALL,
)
# Implementations that follow from the toolchain and the dependencies rather than from the crate.
AUTO_TRAIT_IMPL = re.compile(r"\b(Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe|StructuralPartialEq) for ")
# The heading from which a page lists only items that the crate does not define.
FOREIGN_SECTION = re.compile(r'<h2 id="(?:blanket-implementations|deref-methods|aliased-type)')


def build_docs() -> Path:
    """Rebuilds the documentation with warnings as errors, and returns the folder of its pages."""
    metadata = subprocess.run(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT, check=True, capture_output=True)
    pages = Path(json.loads(metadata.stdout)["target_directory"], "doc/sakia")
    shutil.rmtree(pages, ignore_errors=True)
    command = ["cargo", "doc", "--locked", "--no-deps", "--lib", "--all-features"]
    subprocess.run(command, cwd=ROOT, check=True, env={**os.environ, "RUSTDOCFLAGS": "-D warnings"})
    return pages


def signature_text(markup: str) -> str:
    """The HTML of a signature as one line of plain text, however rustdoc wrapped it."""
    markup = re.sub(r"<summary.*?</summary>", "", markup)
    markup = markup.replace("<div", " <div").replace("</div>", " ")
    text = html.unescape(re.sub(r"<[^>]*>", "", markup))
    text = text.replace("ⓘ", "")  # rustdoc's link to "notable traits"
    line = " ".join(text.split())
    return line.replace("( ", "(").replace(", )", ")").removesuffix(",")


def signatures(page: str) -> Iterator[str]:
    """The indented snapshot lines for one HTML page."""
    is_trait = 'class="rustdoc trait"' in page
    own_sections = FOREIGN_SECTION.split(page)[0]
    for match in SIGNATURE.finditer(own_sections):
        kind = match.lastgroup or ""
        line = signature_text(match[kind])
        if AUTO_TRAIT_IMPL.search(line):
            continue
        if kind != "member":
            yield f"  {line}"
        elif not is_trait:  # A trait's declaration already lists its members.
            yield f"    {line}"


def item_path(page: Path, pages: Path) -> str:
    """The Rust path of the item that a page documents: `sakia/a/struct.B.html` is `sakia::a::B`."""
    segments = list(page.parent.relative_to(pages.parent).parts)
    if page.stem != "index":
        segments.append(page.stem.split(".")[-1])
    return "::".join(segments)


def snapshot_lines(pages: Path) -> Iterator[str]:
    """The whole snapshot: each item's path, followed by its signatures."""
    for page in sorted(pages.rglob("*.html")):
        lines = list(signatures(page.read_text(encoding="utf-8")))
        if lines:
            yield item_path(page, pages)
            yield from lines


def main() -> int:
    if sys.argv[1:] not in ([], ["--write"]):
        sys.exit(__doc__)
    lines = list(snapshot_lines(build_docs()))
    if "--write" in sys.argv:
        SNAPSHOT.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return 0
    snapshot = SNAPSHOT.read_text(encoding="utf-8").splitlines()
    if snapshot == lines:
        print(f"the API is as in the snapshot: {len(lines)} lines")
        return 0
    print(*difflib.unified_diff(snapshot, lines, "snapshot", "now", lineterm=""), sep="\n")
    print("The public API has changed. If it only adds, take a new snapshot with .ci/api.py --write")
    return 1


if __name__ == "__main__":
    sys.exit(main())

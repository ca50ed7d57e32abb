#!/usr/bin/env python3
"""Fails if files under src/ import each other in a circle.

An import counts for the file that defines the name, so a `mod.rs` that only re-exports is part of no circle.
Inline modules, which are mostly tests, are left out.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parent.parent / "src"
# The binary is a crate of its own, and the other file stands in for `cluster/mod.rs` without that feature.
OUTSIDE_THE_MODULE_TREE = {"main.rs", "cluster/absent.rs"}

COMMENT = re.compile(r"^\s*//.*$", re.MULTILINE)
INLINE_MODULE = re.compile(r"^(?:pub )?mod \w+ \{$.*?^\}$", re.MULTILINE | re.DOTALL)
USE = re.compile(r"^\s*(?P<visibility>pub(?:\([^)]*\))? )?use (?P<tree>[^;\"]+);", re.MULTILINE)
QUALIFIED_NAME = re.compile(r"(?<![\w:.])[a-z_0-9]+(?:::\w+)+")

RustPath = tuple[str, ...]


def flatten(tree: str) -> Iterator[tuple[RustPath, str]]:
    """Yields each path of a `use` tree, with the name that it binds."""
    prefixes: list[RustPath] = [()]
    for text, delimiter in re.findall(r"([^{},]*)([{},])", tree + ","):
        written, _, alias = text.strip().partition(" as ")
        segments = tuple(segment for segment in written.split("::") if segment not in ("", "self"))
        path = prefixes[-1] + segments
        if delimiter == "{":
            prefixes.append(path)
            continue
        if written:
            yield path, alias or path[-1]
        if delimiter == "}":
            prefixes.pop()


class Crate:
    """The library's files, and the names that each imports."""

    def __init__(self) -> None:
        self.files: dict[RustPath, Path] = {}
        for file in SOURCE_ROOT.rglob("*.rs"):
            relative = file.relative_to(SOURCE_ROOT)
            if relative.as_posix() not in OUTSIDE_THE_MODULE_TREE:
                parts = relative.with_suffix("").parts
                self.files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = relative
        self.bindings: dict[RustPath, dict[str, RustPath]] = {module: {} for module in self.files}
        self.used_paths: dict[RustPath, list[RustPath]] = {module: [] for module in self.files}
        for module in self.files:
            self.read(module)

    def read(self, module: RustPath) -> None:
        text = (SOURCE_ROOT / self.files[module]).read_text(encoding="utf-8")
        code = INLINE_MODULE.sub("", COMMENT.sub("", text))
        for use in USE.finditer(code):
            for path, name in flatten(use["tree"]):
                absolute = self.absolute(module, path)
                if absolute is None:
                    continue
                self.bindings[module][name] = absolute
                if not use["visibility"]:
                    self.used_paths[module].append(absolute)

        rest = USE.sub("", code)
        words = set(re.findall(r"(?<![\w:.])(?<!mod )\w+", rest))
        self.used_paths[module] += [path for name, path in self.bindings[module].items() if name in words]
        for name in QUALIFIED_NAME.findall(rest):
            absolute = self.absolute(module, tuple(name.split("::")))
            if absolute is not None:
                self.used_paths[module].append(absolute)

    def absolute(self, module: RustPath, path: RustPath) -> RustPath | None:
        """The path from the crate's root, or `None` if it leads into another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            steps_up = path.count("super")
            return module[:-steps_up] + path[steps_up:]
        if module + path[:1] in self.files:
            return module + path
        if path[0] in self.bindings[module]:
            return self.bindings[module][path[0]] + path[1:]
        return None

    def defining_file(self, path: RustPath) -> Path | None:
        """The file that defines the item at `path`, or `None` if the path names a module."""
        if path in self.files:
            return None
        length = max(length for length in range(len(path)) if path[:length] in self.files)
        module = path[:length]
        re_exported = self.bindings[module].get(path[length])
        if re_exported is not None:
            return self.defining_file(re_exported + path[length + 1 :])
        return self.files[module]

    def import_graph(self) -> dict[Path, set[Path]]:
        graph = {}
        for module, file in self.files.items():
            imported = {self.defining_file(path) for path in self.used_paths[module]}
            graph[file] = {other for other in imported if other is not None and other != file}
        return graph


def main() -> int:
    graph = Crate().import_graph()
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        print("These files import each other in a circle:", *reversed(error.args[1]), sep="\n  ")
        return 1
    print(f"no circle of imports among {len(graph)} files")
    return 0


if __name__ == "__main__":
    sys.exit(main())

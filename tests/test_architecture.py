"""Imports follow the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
PACKAGE = CHECKOUT / "src" / "nextpix"


def rows_by_part():
    page = (CHECKOUT / "docs" / "architecture.md").read_text(encoding="utf-8")
    first_cells = re.findall(r"^\| (`.*?) \|", page, re.M)
    return {part: row for row, cell in enumerate(first_cells) for part in re.findall(r"`(\w+)", cell)}


def imports():
    """(file, its part, the imported name's pieces)"""
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, (ast.Import, ast.ImportFrom)) and not part.startswith("__"):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, (prefix + alias.name).split(".")) for alias in node.names)


def test_the_table_lists_every_part():
    assert set(rows_by_part()) == {part for _, part, _ in imports()} | {"errors"}


def test_a_part_imports_only_parts_below_it():
    rows = rows_by_part()
    upwards = [
        (path, name)
        for path, part, name in imports()
        if name[0] == "nextpix" and name[1:2] != [part] and rows[[*name, "api"][1]] <= rows[part]
    ]
    assert upwards == []


def test_only_training_imports_torch():
    assert {part for _, part, name in imports() if name[0] == "torch"} == {"train"}

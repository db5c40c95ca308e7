"""What import-linter's contracts in pyproject.toml cannot say."""

import ast
from pathlib import Path

import elsewise

PACKAGE = Path(elsewise.__file__).parent


def imported(node):
    if isinstance(node, ast.ImportFrom):
        return ["elsewise" if node.level else node.module]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_no_function_imports_the_package():
    late = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if any(name.split(".")[0] == "elsewise" for name in imported(node))
    ]
    assert not late

"""A Python file: where its nodes lie in its text, and edits that keep its layout."""

from __future__ import annotations

import ast
import io
import math
import tokenize
import warnings
from collections.abc import Iterator
from functools import cached_property

from batchfit._process.sources import python_literals
from batchfit._process.sources.text import Edit, Scalar, SourceFile
from batchfit_probe.scripts.source import imported_names

_LAYOUT = (tokenize.COMMENT, tokenize.NL)


class PythonFile(SourceFile):
    """Its methods that return edits change nothing themselves."""

    truths = ("False", "True")

    def __init__(self, name: str, content: bytes) -> None:
        try:
            encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        except SyntaxError as error:
            raise ValueError(str(error)) from error
        super().__init__(name, content, encoding)

    @cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except SyntaxError as error:
            raise ValueError(str(error)) from error

    @cached_property
    def scalars(self) -> list[Scalar]:
        found = []
        for node, value, path in python_literals.literals(self.tree):
            start, end = self.span(node)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                start, end = start + 1, end - 1
                if self.text[start:end] != node.value:
                    continue
            found.append(Scalar(start, end, value, path))
        return sorted(found, key=lambda scalar: scalar.start)

    @cached_property
    def calls(self) -> list[ast.Call]:
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return sorted(calls, key=self.span)

    def calls_at(self, line: int) -> list[ast.Call]:
        return [call for call in self.calls if call.lineno <= line <= (call.end_lineno or 0)]

    def callee(self, call: ast.Call) -> str:
        """Its dotted name with the imports undone, as `torch.optim.Adam` for `optim.Adam`."""
        first, dot, rest = ast.unparse(call.func).partition(".")
        return self._imported.get(first, first) + dot + rest

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        ends = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
        start, end = (
            self.line_starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())
            for line, column in ends
        )
        return start, end

    def source(self, node: ast.expr | ast.stmt) -> str:
        return self.text[slice(*self.span(node))]

    def indent_of(self, line: int) -> str:
        text = self.lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t"))]

    def statements_at(self, line: int) -> list[tuple[list[ast.stmt], ast.stmt]]:
        """Each statement around the line with its block, the outermost first."""
        found: list[tuple[list[ast.stmt], ast.stmt]] = []
        blocks = [self.tree.body]
        while inner := [(b, s) for b in blocks for s in b if s.lineno <= line <= last_line(s)]:
            found.append(inner[0])
            blocks = list(_blocks_of(inner[0][1]))
        return found

    def is_alone(self, statement: ast.stmt) -> bool:
        """Whether its lines hold no other statement, so that lines can be put around it."""
        start, end = self.span(statement)
        before = self.text[self.line_starts[statement.lineno - 1] : start]
        after = self.text[end : self.line_starts[last_line(statement)]]
        return not before.strip() and after.strip(" \t\r\n;")[:1] in ("", "#")

    def quoted(self, word: str) -> str:
        """In the file's usual quotes."""
        strings = [token.string[-1] for token in self._tokens if token.type == tokenize.STRING]
        quote = "'" if strings.count("'") > strings.count('"') else '"'
        return f"{quote}{word}{quote}"

    def free_name(self, *wanted: str) -> str:
        """The first that the file does not use."""
        used = {token.string for token in self._tokens if token.type == tokenize.NAME}
        return next((name for name in wanted if name not in used), f"{wanted[-1]}_2")

    def replace_node(self, node: ast.expr | ast.stmt, text: str) -> Edit:
        return Edit(self.name, *self.span(node), text)

    def insert_before(self, statement: ast.stmt, *lines: str, belongs: bool = False) -> Edit:
        """Above the comments that introduce it, unless the new lines belong to it."""
        line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        indent = self.indent_of(line)
        while not belongs and line > 2 and self.lines[line - 2].startswith(f"{indent}#"):
            line -= 1
        at = self.line_starts[line - 1]
        newline = self.newline_at(at)
        return Edit(self.name, at, at, "".join((own and indent + own) + newline for own in lines))

    def insert_after(self, statement: ast.stmt, *lines: str) -> Edit:
        last = last_line(statement)
        at = self.line_starts[last - 1] + len(self.lines[last - 1].rstrip("\r\n"))
        indent, newline = self.indent_of(statement.lineno), self.newline_at(at)
        return Edit(self.name, at, at, "".join(newline + (own and indent + own) for own in lines))

    def indent(self, first: int, last: int) -> list[Edit]:
        """By one level. Blank lines and the insides of strings stay."""
        in_strings = {
            line
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Constant | ast.JoinedStr)
            for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)
        }
        own = (
            n for n in range(first, last + 1) if n not in in_strings and self.lines[n - 1].strip()
        )
        starts = (self.line_starts[line - 1] + len(self.indent_of(line)) for line in own)
        return [Edit(self.name, at, at, self.level) for at in starts]

    @cached_property
    def level(self) -> str:
        """One level of the file's indentation."""
        return next((t.string for t in self._tokens if t.type == tokenize.INDENT), "    ")

    def with_keyword(self, call: ast.Call, name: str, text: str) -> list[Edit]:
        """Sets one of the call's arguments. A new one gets a line where the others have one."""
        if own := keyword_of(call, name):
            return [self.replace_node(own, text)]
        closing = self.span(call)[1] - 1
        last = next(t for t in reversed(self._tokens) if self._ends(t) <= closing and _is_code(t))
        end, has_comma = self._ends(last), last.string in (",", "(")
        if last.end[0] == call.end_lineno or last.string == "(":
            lead = ", " if not has_comma else " " * (last.string == ",")
            return [Edit(self.name, end, end, f"{lead}{name}={text}" + "," * (last.string == ","))]
        lines = [*(own.lineno for own in call.args), *(own.lineno for own in call.keywords)]
        at, indent = self.line_starts[(call.end_lineno or 0) - 1], self.indent_of(max(lines))
        new = Edit(self.name, at, at, f"{indent}{name}={text},{self.newline_at(at)}")
        return [new] if has_comma else [Edit(self.name, end, end, ","), new]

    def module_name(self, *modules: str, until: float = math.inf) -> tuple[str, list[Edit]]:
        """What the file calls the first of these that it imports at its top level, up to that
        line. Otherwise the first, with the edit that imports it."""
        imports = [s for s in self.tree.body if isinstance(s, ast.Import | ast.ImportFrom)]
        imports = [statement for statement in imports if statement.lineno <= until]
        bound = {meaning: name for statement in imports for name, meaning in _bound(statement)}
        for module in modules:
            top, dot, rest = module.partition(".")
            if name := bound.get(module) or (top in bound and bound[top] + dot + rest):
                return name, []
        top = modules[0].partition(".")[0]
        own = (s for s in imports if any(m.partition(".")[0] == top for _, m in _bound(s)))
        anchor = next(own, imports[-1] if imports else self.tree.body[0])
        return modules[0], [self.insert_before(anchor, f"import {top}")]

    @cached_property
    def _imported(self) -> dict[str, str]:
        return imported_names(self.tree)

    @cached_property
    def _tokens(self) -> list[tokenize.TokenInfo]:
        lines = (line.rstrip("\r\n") + "\n" for line in self.lines)
        return list(tokenize.generate_tokens(lambda: next(lines, "")))

    def _ends(self, token: tokenize.TokenInfo) -> int:
        return self.line_starts[min(token.end[0] - 1, len(self.lines))] + token.end[1]


def keyword_of(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def _is_code(token: tokenize.TokenInfo) -> bool:
    return token.type not in _LAYOUT and bool(token.string.strip())


def _blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for _, parts in ast.iter_fields(node):
        if isinstance(parts, list) and parts and isinstance(parts[0], ast.stmt):
            yield parts
        elif isinstance(parts, list):
            clauses = (p for p in parts if isinstance(p, ast.ExceptHandler | ast.match_case))
            yield from (clause.body for clause in clauses)


def _bound(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            yield alias.asname or alias.name, f"{statement.module}.{alias.name}"
        else:
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)

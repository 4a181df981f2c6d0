"""Finds the branches on a kind of job that lie outside that kind's own modules.

`python tests/kind_branches.py [CHECKOUT]` lists them.

A branch is a condition in the product's Python: the test of an `if`, a `while`, a conditional
expression or a comprehension, the subject or a case of a `match`, or, outside those, an `and`, an
`or`, a `not`, a comparison, or a call of `any`, `all`, `bool` or `isinstance`. It is on a kind if a
name, an attribute or a one-word string in it has one of the kind's words, so `is_script` counts as
`scheme == "script"` does. A line counts once for each kind. A kind's own modules are those whose
path has one of its words, and the few listed here.

Three things do not ask what kind a job is, and are not counted: a default (`options or {}`), the
name of a module or of a table that is called on (`options.rescue(...)`, `OPTIONS[name]`), and a
comparison of two settings (`trial.options == point.options`). Nor is the descriptor's `compile` key
a kind: each backend applies it, as it does a dtype. The dashboard's JavaScript is not read.
"""

import ast
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# Each kind's words, and the paths that are its own without having one of them.
KINDS = {
    "script": (
        r"script",
        r"scripts|/loops/|/ranks/|/benches/loop|loop_session|/rewrites/|/settings/",
    ),
    "generation": (r"generat(e|es|ion|ing)|spent_seconds|shortcut", None),
    "learning": (r"learn(s|ing)(?!_rate)|races?", r"learning|racing"),
    "options": (r"options?|compil(es|ing|e_log)|saves_memory", r"switched|option_tests"),
    "trainer": (r"trainer", r"trainers"),
    "fixed size": (r"fixed_size|one_size", r"repeating"),
}
# The same words in other senses: TorchScript and Alembic's scripts; a trainer in a script's text;
# the options of a command, a
# mount or a library; a runtime that compiles other frameworks' models; a framework's own tracing.
_OTHER_SENSES = {
    "script": r"ScriptModule|script\.module",
    "generation": r"can_generate",
    "trainer": r"calls\.lightning_trainer",
    "options": (
        r"option_strings|param_type_name|options\.(output|snippet|ascii_only|split)|_compiles\(\)"
        r'|\boption\(words|options(\.get\(|\[)"(host|endpoint_override)"'
        r"|(\bb|backend|backends\[.*\])\.compiles|is_compiling"
    ),
}


class Branch(NamedTuple):
    kind: str
    file: str
    line: int
    text: str


def branches(root):
    found = set()
    for folder in ("tuners", "service", "client", "cli"):
        for path in Path(root, folder).rglob("*.py"):
            found.update(branches_in(path.relative_to(root).as_posix(), path.read_text()))
    return sorted(found)


def branches_in(file, source):
    kinds = {
        kind: words
        for kind, (words, own) in KINDS.items()
        if not (_has(words, file) or (own and re.search(own, file)))
    }
    if not any(re.search(words, source.lower()) for words in kinds.values()):
        return
    tree, lines = ast.parse(source), source.splitlines()
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    imported = {alias.asname or alias.name for node in imports for alias in node.names}
    for condition in _conditions(tree):
        names, code = " ".join(_names(condition, imported)), ast.unparse(condition)
        for kind, words in kinds.items():
            other = _OTHER_SENSES.get(kind)
            if _has(words, names) and not (other and re.search(other, code.replace("'", '"'))):
                yield Branch(kind, file, condition.lineno, lines[condition.lineno - 1].strip())


def _has(words, text):
    return re.search(f"(?<![a-z])({words})(?![a-z])", text)


def _conditions(node):
    """The outermost ones only: `if a and b == c` is one."""
    tests = []
    match node:
        case ast.BoolOp(ast.Or(), [_, ast.Constant() | ast.Dict([]) | ast.List([])]):
            pass
        case (
            ast.BoolOp()
            | ast.Compare()
            | ast.UnaryOp(ast.Not())
            | ast.Call(ast.Name("any" | "all" | "bool" | "isinstance"))
        ):
            yield node
            return
        case ast.If() | ast.While() | ast.IfExp():
            tests = [node.test]
        case ast.comprehension():
            tests = node.ifs
        case ast.Match():
            tests = [node.subject]
        case ast.match_case():
            tests = [node.pattern, *filter(None, [node.guard])]
    yield from tests
    for child in ast.iter_child_nodes(node):
        if child not in tests:
            yield from _conditions(child)


def _names(node, imported):
    match node:
        case ast.Name(name) if name in imported and name.isupper():
            return
        case ast.Attribute(ast.Name(module), name) if module in imported:
            yield name
            return
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]) if all(
            not isinstance(side, ast.Constant | ast.Call) or ast.unparse(side).startswith("dict(")
            for side in (left, right)
        ) and "options" in ast.unparse(node):
            return
        case ast.Name(name) | ast.Attribute(_, name):
            yield re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        case ast.Constant(str(text)) if re.fullmatch(r"\w+:?", text):
            yield text
    for child in ast.iter_child_nodes(node):
        yield from _names(child, imported)


if __name__ == "__main__":
    found = branches(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1])
    for branch in found:
        print("{:10} {}:{}: {}".format(*branch))
    print(len(found), dict(Counter(branch.kind for branch in found)))

"""Patches against the real `git apply`, and what they must not carry."""

import json
import random

import pytest

from batchfit._patches import hunks
from batchfit._patches.making import unified_diff
from batchfit._patches.patching import patched
from batchfit._secrets.finding import MASK
from patched_projects import git, read, write

_LINES = (
    *("", "", "x = 1", "x = 1", "\tsize = 16", "a\fb", "a\u2028b\x85c", "# größe", "end  ", "a\rb"),
    *("-- a/x", "++ b/x", "@@ -1 +1 @@", "\\ No newline at end of file", "# " + "long " * 100),
)
_NAMES = ("t{}.py", "my run {}.yaml", "größe/模型{}.py", 'it\'s "{}".py', "a\\b\t{}.py", "c/{} ")
_SECRET = "Zq8vLm2xTr"


def _applied(patch, before):
    (own,) = hunks.read(patch).values()
    return patched(before, own)


def _edited_file(rng):
    endings = rng.choice((["\n"], ["\r\n"], ["\n", "\r\n"]))

    def some(most):
        return [rng.choice(_LINES) + rng.choice(endings) for _ in range(rng.randint(0, most))]

    new = list(old := some(rng.choice((2, 30))))
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(new))
        new[start : start + rng.randint(0, 2)] = some(2)
    mark, cut = rng.choice(("", "", "\ufeff")), ("", "", "\r\n")
    return [(mark + "".join(lines).rstrip(rng.choice(cut))).encode() for lines in (old, new)]


@pytest.mark.parametrize("place", ["no repository", "top", "subfolder"])
def test_git_and_batchfit_make_the_same_file_of_any_patch(place, tmp_path):
    rng, root = random.Random(place), tmp_path / "top/sub"
    pairs = {rng.choice(_NAMES).format(n): _edited_file(rng) for n in range(400)}
    write(root, {name: before for name, (before, _) in pairs.items()})
    if place != "no repository":
        git(root if place == "top" else root.parent, "init")
    patch = "".join(unified_diff(name, *pair) for name, pair in pairs.items())
    done = git(root, "apply", patch=json.loads(json.dumps(patch)))
    assert done.returncode == 0, done.stderr[-500:]
    found = read(root)
    assert [name for name, (_, after) in pairs.items() if found[name] != after] == []
    for name, own in hunks.read(patch).items():
        before, after = pairs[name]
        assert patched(before, own) == after
        assert patched(after, [hunk.reversed() for hunk in own]) == before


def test_a_small_change_reads_as_git_would_write_it():
    before = "".join(f"line {n}\n" for n in range(1, 10)).encode()
    assert unified_diff("train.py", before, before.replace(b"5", b"five")) == (
        "--- a/train.py\n+++ b/train.py\n@@ -2,7 +2,7 @@\n"
        " line 2\n line 3\n line 4\n-line 5\n+line five\n line 6\n line 7\n line 8\n"
    )


def test_git_is_told_the_depth_where_a_folder_has_the_name_of_the_root(tmp_path):
    write(root := tmp_path / "pkg", {"pkg/conf.py": b"SIZE = 16\n"})
    git(tmp_path, "init")
    git(root, "apply", "-p1", patch=unified_diff("pkg/conf.py", b"SIZE = 16\n", b"SIZE = 64\n"))
    assert read(root) == {"pkg/conf.py": b"SIZE = 64\n"}


@pytest.mark.parametrize(
    "neighbour",
    [b"# gr\xf6\xdfe", b'"image/png": "' + b"A" * 3_000_000 + b'"', b'API_KEY = "Zq8vLm2xTr"'],
    ids=["latin-1", "huge", "secret"],
)
def test_the_context_stops_short_of_a_line_that_it_cannot_hold(neighbour, tmp_path):
    before = b"\n".join([b"a = 1", neighbour, b"SIZE = 16", b"b = 2", neighbour, b""])
    write(tmp_path, {"t.py": before})
    patch = unified_diff("t.py", before, after := before.replace(b"16", b"64"))
    assert patch.endswith("@@ -3,2 +3,2 @@\n-SIZE = 16\n+SIZE = 64\n b = 2\n")
    git(tmp_path, "apply", patch=patch)
    assert read(tmp_path) == {"t.py": after}


@pytest.mark.parametrize(
    ("name", "before", "cause"),
    [
        ("t.py", b"a = 1\nSIZE = 16  # gr\xf6\xdfe\n", "line 2 of t.py is not UTF-8"),
        ("t.py", b"SIZE = 16\n# gr\xf6\xdfe\n", "line 2 of t.py is not UTF-8"),
        ("t.json", b'{"size": 16, "rows": [' + b"0, " * 200_000 + b"0]}", "too long for a report"),
        ("../t.py", b"16", "outside the project"),
        ("/etc/t.py", b"16", "outside the project"),
        ("t\udcf6.py", b"16", "cannot be printed"),
        ("t.py", b'PASSWORD = "abc16"\n', "may be a secret"),
    ],
    ids=range(7),
)
def test_a_change_that_no_patch_can_hold_is_refused_with_the_cause(name, before, cause):
    with pytest.raises(ValueError, match=cause):
        unified_diff(name, before, before.replace(b"16", b"64"))


_IN_PYTHON = (
    'API_KEY = "{}"',
    "HF_TOKEN          =\t'{}'",
    'password: str = "{}"',
    'os.environ["WANDB_API_KEY"] = "{}"',
    'key = os.getenv("OPENAI_API_KEY", "{}")',
    'API_KEY = os.getenv("KEY") or "{}"',
    'parser.add_argument("--password", type=str, default="{}")',
    'SECRET = (\n    "first"\n    "{}"\n)',
    'SECRET = """\n{}\n"""',
    'get(url, auth=("me", "{}"))',
    'login("0a1b2c3d4e5f6a7b8c9d{}")',
    'URL = "https://me:{}@example.com/data"',
    'URL = f"https://example.com/data?token={}"',
    'login(token=b"{}")',
    "# password={}",
    '"""\npassword={}\n"""',
    'KEY = """-----BEGIN PRIVATE KEY-----\nAAAA\n{}\n-----END PRIVATE KEY-----"""',
)
_IN_SETTINGS = (
    "password: {}",
    "password: correct horse {} # mine",
    "db:\n  password:      '{}'",
    "api_key: >-\n  {}",
    "api_keys:\n- {}",
    "users:\n  - password: {}",
    'password = "{}"',
    '"api_key": "{}",',
)


def _notebook(code, indent=1):
    cell = {"cell_type": "code", "outputs": [], "source": code.splitlines(keepends=True)}
    return json.dumps({"cells": [cell]}, indent=indent)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *(("t.py", form) for form in _IN_PYTHON),
        *(("t.ipynb", form) for form in (*_IN_PYTHON, "%env API_KEY={}", "!get --password {}")),
        *(("t.yaml", form) for form in _IN_SETTINGS),
    ],
)
def test_no_secret_is_carried_wherever_the_change_is(name, form):
    secret = form.format(_SECRET)
    for code in (f"{secret}\nsize = 16\n", f"size = 16\n{secret}\n", f"size = 16\n\n{secret}"):
        before = (_notebook(code) if name == "t.ipynb" else code).encode()
        patch = unified_diff(name, before, after := before.replace(b"= 16", b"= 64"))
        assert (_SECRET in patch, _applied(patch, before)) == (False, after)
        assert MASK not in patch or code.startswith(f"size = 16\n{secret}")


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("t.py", f'fit(token="{_SECRET}", size=16, password="a b, c")\r\n'),
        ("t.json", json.dumps({"api_key": _SECRET, "size": 16})),
        ("t.yaml", f"size: 16  # from https://me:{_SECRET}@example.com\n"),
        ("t.ipynb", _notebook(f'API_KEY = "{_SECRET}"\nsize = 16\n', indent=None)),
        ("t.py", f'API_KEY = "{_SECRET}-again"\n\n\n\n\nget("/v1/{_SECRET}-again", size=16)\n'),
    ],
    ids=range(5),
)
def test_a_secret_on_the_changed_line_is_masked_and_stays_in_the_file(name, before):
    before, after = before.encode(), before.replace("16", "64").encode()
    patch = unified_diff(name, before, after)
    assert (_SECRET in patch, MASK in patch, _applied(patch, before)) == (False, True, after)


@pytest.mark.parametrize("name", ["t.py", "t.ipynb"])
def test_code_that_only_speaks_of_tokens_is_not_masked(name):
    lines = (
        "next_token = logits.argmax(-1)",
        "token = tokenizer(text)",
        'api_key = os.environ["API_KEY"]',
        'login("me", password=args.password)',
        "def fit(token: str, size): pass",
        "if token == last: pass",
        'pad_token = "<pad>"',
        'load(revision="0a1b2c3d4e5f6a7b8c9d0a1b2c3d4e5f6a7b8c9d")',
    )
    files = ("".join(f"{indent}{line}\n" for line in lines) for indent in ("", "    "))
    before, after = ((_notebook(code) if name == "t.ipynb" else code).encode() for code in files)
    patch = unified_diff(name, before, after)
    assert (MASK in patch, _applied(patch, before)) == (False, after)

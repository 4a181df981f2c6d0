"""Bodies that are cheap to send and would be costly to read, for every format of the service.

`python tests/costly_bodies.py` prints what each costs, and fails if one passes a second of
processor time or 100 MB.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from batchfit import Spec, SpecError
from batchfit._descriptor.documents import parse_document
from batchfit._reports.files import parse_report
from batchfit_service._api.problems import ApiError
from batchfit_service._api.trust import admit
from made_reports import made_report

_ROOM, _REPORT_ROOM = 250_000, 4_000_000
_OWN = {"model": "python:model.py:f", "dataset": {"inputs": 1}}


def _filled(unit, before="", after="", room=_ROOM):
    return before + unit * (room // len(unit)) + after


def _numbered(unit, count):
    return "".join(unit.format(n) for n in range(count))


def _keys(**keys):
    return json.dumps(_OWN | keys)


def _report(**keys):
    return json.dumps(made_report().model_dump(mode="json") | keys, separators=",:")


def _args(value):
    return _keys(model={"source": "python:model.py:f", "args": {"x": value}})


def _argv(value):
    return json.dumps({"model": {"source": "script:model.py", "argv": value}})


def bodies():
    """Each one's format, name and text. The service refuses them all."""
    yield ".toml", "dotted key", "a." * 20_000 + "a=1"
    yield ".toml", "quoted dotted key", '"a" . ' * 20_000 + "a=1"
    yield ".toml", "dotted table", "[" + "a." * 20_000 + "a]"
    yield ".toml", "many deep tables", _numbered("[k{}" + ".a" * 15 + "]\n", 1800)
    yield ".toml", "list", _filled("1,", "a=[", "]")
    yield ".toml", "brackets", "a=" + "[" * 20_000
    yield ".toml", "open quotes", _filled('"""\\')
    yield ".toml", "long number", _filled("f", "seed=0x")
    yield ".yaml", "list", _filled("1,", "a: [", "]")
    yield ".yaml", "block list", _filled("- 1\n")
    yield ".yaml", "brackets", _filled("[")
    yield ".yaml", "dashes", _filled("- ")
    yield ".yaml", "blank lines", _filled("\n")
    yield ".yaml", "words", _filled("a ", "model: ")
    yield ".yaml", "aliases of a text", f"a: &a {'x' * 200_000}\nb: [{'*a,' * 9000}]"
    yield ".yaml", "list of itself", f"a: &a [{'*a,' * 9000}]"
    yield ".yaml", "base sixty", _filled("1:", "a: !!float ", "1")
    yield ".yaml", "wrong tag", "a: !!bool maybe"
    yield ".json", "lists", _filled("[],", '{"a":[', "[]]}")
    yield ".json", "devices", _keys(device=_filled("a,"))
    yield ".json", "dtypes", _keys(dtypes=_filled("32 "))
    yield ".json", "shape", _keys(dataset={"inputs": _filled("1x")})
    yield ".json", "inputs", _keys(dataset={"inputs": [{"shap": 1}] * 3000})
    yield ".json", "path", _keys(model=_filled("a/", "python:", "a.py:f"))
    yield ".json", "path in args", _args(_filled("a/"))
    yield ".json", "paths in args", _args([f"{n}/a/b/c/d/e/f/g" for n in range(9000)])
    yield ".json", "command", _argv(_filled("a"))
    yield ".json", "parts of arguments", _argv([_numbered(f"{n}-{{}},", 1000) for n in range(4)])
    yield ".json", "placeholders", _argv([_numbered(f"{{{{q{n}{{}}}}}}", 900) for n in range(4)])
    yield "report", "lists", _filled("[],", "[", "[]]", _REPORT_ROOM)
    yield "report", "texts", _filled('"",', "[", '""]', _REPORT_ROOM)
    yield "report", "brackets", _filled("[", room=_REPORT_ROOM)
    yield "report", "escapes", _filled("\\\\", '"', room=_REPORT_ROOM)
    yield "report", "long number", _filled("1", room=_REPORT_ROOM)
    yield "report", "empty trials", _report(trials=[{}] * 19_000)
    yield "report", "numbers as trials", _report(trials=[0] * 190_000)
    yield "report", "descriptor", _report(spec=_OWN | {"dtypes": ["fp32"] * 190_000})


def read(kind, body, folder):
    """As the service does. Returns its refusal, or None."""
    try:
        if kind == "report":
            parse_report(body)
        else:
            admit(Spec.load(parse_document(body, kind)), [folder]).model_dump_json()
    except SpecError as error:
        return str(error)
    except ApiError as error:
        return error.detail
    return None


def _megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").touch()
        resting, slowest = _megabytes(), 0
        for kind, name, text in bodies():
            start = time.process_time()
            read(kind, text.encode(), Path(folder).resolve())
            slowest = max(slowest, seconds := time.process_time() - start)
            print(f"{kind:7}{name:22}{seconds:6.2f} s, at most {_megabytes() - resting:4.0f} MB")
        sys.exit(slowest > 1 or _megabytes() - resting > 100)

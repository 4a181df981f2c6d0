"""A report as one self-contained page, made of the dashboard's own job view."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from batchfit._render.snippets import all_snippets
from batchfit._render.tables import trials_csv

if TYPE_CHECKING:
    from batchfit._reports.report import Report

ASSETS = Path(__file__).with_name("assets")
_MODULES = ("dom.js", "format.js", "charts.js", "report-panels.js", "report.js", "standalone.js")


def asset(name: str, folder: Path = ASSETS) -> str:
    return (folder / name).read_text(encoding="utf-8")


def policy_for(scripts: Iterable[str], styles: Iterable[str]) -> str:
    """A content security policy that allows these inline texts and nothing else."""

    def hashes(texts: Iterable[str]) -> str:
        digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in texts)
        return " ".join(f"'sha256-{digest.decode()}'" for digest in digests)

    sources = f"script-src {hashes(scripts)}; style-src {hashes(styles)}; img-src data:"
    return f"default-src 'none'; {sources}; base-uri 'none'"


def standalone(report: Report) -> str:
    # A file cannot import others, so the modules are joined into one.
    code = re.sub(r"(?m)^import .*\n|^export ", "", "".join(map(asset, _MODULES)))
    library = f"/*\n{asset('chart.LICENSE.txt')}*/\n{asset('chart.min.js')}"
    data = {
        "report": report.model_dump(mode="json"),
        "snippets": [snippet.model_dump() for snippet in all_snippets(report)],
        "csv": trials_csv(report.spec, report.trials),
    }
    style = asset("style.css")
    return asset("standalone.html").format(
        title=html.escape(report.spec.name or report.spec.model.source),
        policy=policy_for([library, code], [style]),
        style=style,
        library=library,
        code=code,
        data=json.dumps(data).replace("<", "\\u003c"),
    )


def for_notebook(report: Report) -> str:
    """The sentence stands outside the frame, for viewers that drop frames."""
    best, error = report.recommendation, report.error
    sentence = best.reason if best else error.message if error else "Cancelled."
    return (
        f"<p><strong>{html.escape(sentence)}</strong></p>"
        '<iframe title="batchfit report" sandbox="allow-scripts allow-downloads" '
        'allow="clipboard-write" style="width:100%;height:860px;border:0" '
        f'srcdoc="{html.escape(standalone(report))}"></iframe>'
    )

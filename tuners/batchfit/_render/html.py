"""A report as one self-contained page, made of the dashboard's own job view."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from batchfit._descriptor.spec import Spec
from batchfit._records.report import ReportRecord
from batchfit._records.trial import Trial
from batchfit._render import rows
from batchfit._render.patches import shown_patch
from batchfit._render.peak import why_not_the_peak
from batchfit._render.remedies import as_keys
from batchfit._render.snippets import all_snippets
from batchfit._render.tables import trials_csv
from batchfit._render.tested_losses import tested_losses
from batchfit._render.views import view_of

ASSETS = Path(__file__).with_name("assets")
_MODULES = ("dom.js", "format.js", "charts.js", "answer.js", "report.js", "standalone.js")


def asset(name: str, folder: Path = ASSETS) -> str:
    return (folder / name).read_text(encoding="utf-8")


def policy_for(scripts: Iterable[str], styles: Iterable[str]) -> str:
    """A content security policy that allows these inline texts and nothing else."""

    def hashes(texts: Iterable[str]) -> str:
        digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in texts)
        return " ".join(f"'sha256-{digest.decode()}'" for digest in digests)

    sources = f"script-src {hashes(scripts)}; style-src {hashes(styles)}; img-src data:"
    return f"default-src 'none'; {sources}; base-uri 'none'"


def view_data(
    spec: Spec, trials: Sequence[Trial], report: ReportRecord | None
) -> dict[str, object]:
    """What report.js draws. A job that is still running has no report."""
    best = report.recommendation if report else None
    return {
        "spec": spec,
        "trials": trials,
        "report": report,
        "headline": report and as_keys(rows.headline(report)),
        "headline_parts": report and list(map(as_keys, rows.headline_parts(report))),
        "notes": _notes(report) if report else [],
        "tested_losses": tested_losses(trials, best),
        "command": report and rows.command(report),
        "patch": shown_patch(best),
        "facts": rows.facts(report) if report else {},
        "headings": rows.TRIAL_HEADINGS,
        "numeric": rows.NUMERIC_COLUMNS,
        "rows": rows.trial_rows(trials, best),
        "why_not_the_peak": report and why_not_the_peak(report),
        "mark": best and rows.mark(best),
        "race": view_of(spec).loss_chart(trials, best),
        "snippets": all_snippets(report)
        if report and best and best.verdict != "inconclusive" and not (best.command or best.patch)
        else [],
    }


def _notes(report: ReportRecord) -> list[dict[str, str]]:
    return [
        {"tone": tone, "code": note.code, "message": as_keys(note.message)}
        for tone, own in (("good", report.advice), ("warn", report.warnings))
        for note in own
    ]


def standalone(report: ReportRecord) -> str:
    # A file cannot import others, so the modules are joined into one.
    code = re.sub(r"(?m)^import .*\n|^export ", "", "".join(map(asset, _MODULES)))
    library = f"/*\n{asset('chart.LICENSE.txt')}*/\n{asset('chart.min.js')}"
    data = view_data(report.spec, report.trials, report)
    # As text, since a browser that parsed it would turn 1.0 into 1.
    data["report"] = report.model_dump_json(indent=2)
    data["csv"] = trials_csv(report.spec, report.trials, report)
    data["apply"] = "batchfit apply report.json"
    style = asset("style.css")
    return asset("standalone.html").format(
        title=html.escape(rows.title(report.spec)),
        policy=policy_for([library, code], [style]),
        style=style,
        library=library,
        code=code,
        data=json.dumps(data, default=to_jsonable_python).replace("<", "\\u003c"),
    )


def for_notebook(report: ReportRecord) -> str:
    """The sentence stands outside the frame, for viewers that drop frames."""
    return (
        f"<p><strong>{html.escape(rows.headline(report))}</strong></p>"
        '<iframe title="batchfit report" sandbox="allow-scripts allow-downloads" '
        'allow="clipboard-write" style="width:100%;height:860px;border:0" '
        f'srcdoc="{html.escape(standalone(report))}"></iframe>'
    )

"""Jobs that are read and checked as usual, and then get a made-up report at the rate that the file
`rate` in their root gives. A check makes its copies, and then passes. Run as a program, this file
is the command with such jobs."""

from pathlib import Path

import pytest

from batchfit import diff
from made_reports import made_report


def install(monkeypatch):
    """Returns the list that each job's descriptor is added to."""
    jobs, passed = [], diff(made_report(), made_report())

    def run(spec, *_):
        jobs.append(spec)
        rate = float(Path(spec.root, "rate").read_text())
        best = {"batch_size": 64, "samples_per_second_interval": (0.99 * rate, 1.01 * rate)}
        return made_report(rate=rate, **best)._replace(spec=spec)

    monkeypatch.setattr("batchfit._tuning.tune.run_guarded", run)
    monkeypatch.setattr("batchfit._checking.check._Check.run", lambda *_: passed)
    return jobs


if __name__ == "__main__":
    from batchfit_cli import main

    install(pytest.MonkeyPatch())
    main()

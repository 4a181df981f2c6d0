"""Adds a small database of the newest schema, and what must be read from it, to this folder.

Run it once for each new revision: PYTHONPATH=tests:tests/projects/stand_in python this/file
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from batchfit_service._storage.database import open_database
from batchfit_service._storage.jobs import Jobs
from batchfit_service._storage.paging import Listing
from batchfit_service._storage.results import Results
from made_reports import made_report
from running_service import serving
from support import ENDLESS, eventually, stand_in

with tempfile.TemporaryDirectory() as home:
    with serving(Path(home), STAND_IN_CARD="Stand-in A100") as service:
        client = service.client
        client.submit(stand_in({}, 2, device="all", name="é <b>", price_per_hour=1)).wait()
        list(client.submit(stand_in({"memory": 99999}, 2, device="cuda")).events())
        client.publish(made_report("published"))
        eventually(client.submit(stand_in(ENDLESS, 65536)).trials)
    # Stopping put the last job back in the queue, with its trials.
    with open_database(file := f"{home}/batchfit.db") as engine:
        jobs = Jobs(engine)
        listed = jobs.list(Listing(), False).items
        expected = {
            "jobs": listed,
            "recommendations": Results(engine).list(Listing()).items,
            "trials": [trial for job in listed for trial in jobs.progress(job.id, -1)[1]],
        }
        # These say how a job stands at one moment.
        expected = {
            k: [item.model_dump(mode="json", exclude={"detail", "progress"}) for item in v]
            for k, v in expected.items()
        }
        expected["logs"] = [jobs.log(job.id) for job in listed]
    with closing(sqlite3.connect(file)) as database:
        (revision,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
        with Path(__file__).with_name(f"{revision}.sql").open("x") as dump:
            dump.writelines(f"{line}\n" for line in database.iterdump())
    Path(__file__).with_name(f"{revision}.json").write_text(json.dumps(expected) + "\n")

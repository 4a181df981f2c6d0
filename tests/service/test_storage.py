"""The same storage tests on SQLite and PostgreSQL."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, insert, text

from batchfit import BatchfitError, Spec
from batchfit_service._api import problems
from batchfit_service._storage import database
from batchfit_service._storage.health import Health
from batchfit_service._storage.jobs import Jobs, QueueFullError
from batchfit_service._storage.needs import Need
from batchfit_service._storage.paging import CursorError, Listing
from batchfit_service._storage.queue import MAX_ATTEMPTS, MAX_LOG_CHARACTERS, Queue
from batchfit_service._storage.results import Results, recommendation_rows
from batchfit_service._storage.tables import Base
from made_reports import made_report
from stored_databases import restore

REPORT = made_report()
SPEC, NEED = REPORT.spec, Need.of(REPORT.environment.devices[0])
SCHEMAS = Path(__file__).with_name("schemas")


@pytest.fixture
def engine(database_url):
    with database.open_database(database_url) as opened:
        yield opened


def _together(action, count=8):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


def _claim(queue, slot="node/cuda:0"):
    return queue.claim(next(r for r in queue.open_runs() if r.status == "queued"), slot, "me")


def test_the_migrations_build_the_models_schema_also_when_services_start_together(database_url):
    def differences(_):
        with database.open_database(database_url) as engine, engine.connect() as connection:
            return compare_metadata(MigrationContext.configure(connection), Base.metadata)

    assert _together(differences, 3) == [[]] * 3


def test_no_statement_needs_returning_which_older_sqlite_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 26, 0))
    statements = []
    with database.open_database(str(tmp_path / "jobs.db")) as engine:
        event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        jobs, queue = Jobs(engine), Queue(engine)
        first, second = jobs.add(SPEC, [NEED]), jobs.add(SPEC, [NEED])
        assert queue.finish(_claim(queue).run, REPORT)
        queue.cancel(second.id)
        assert [jobs.get(job.id).status for job in (first, second)] == ["succeeded", "cancelled"]
        assert (jobs.delete(first.id), jobs.delete(first.id)) == (True, False)
    assert [statement for statement in statements if "RETURNING" in statement] == []


def test_a_database_from_a_newer_release_is_refused(engine, database_url):
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with (
        pytest.raises(BatchfitError, match="9999, from a newer batchfit"),
        database.open_database(database_url),
    ):
        pass


def test_sqlite_is_backed_up_before_a_migration_and_a_failed_one_changes_nothing(
    tmp_path, monkeypatch
):
    file = tmp_path / "jobs.db"
    with database.open_database(str(file)) as engine, engine.connect() as connection:
        job = Jobs(engine).publish(REPORT)
        head = MigrationContext.configure(connection).get_current_revision()
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    later = shutil.copytree(database.REVISIONS, tmp_path / "revisions")
    upgrade = "def upgrade():\n    op.execute('DELETE FROM jobs')\n    op.execute('nonsense')"
    script = f"from alembic import op\nrevision, down_revision = 'next', {head!r}\n{upgrade}"
    (later / "versions/next.py").write_text(script)
    monkeypatch.setattr(database, "REVISIONS", later)
    with pytest.raises(BatchfitError, match="nonsense"), database.open_database(str(file)):
        pass
    for kept in (file, tmp_path / f"jobs.db.schema-{head}.bak"):
        with closing(sqlite3.connect(kept)) as connection:
            assert connection.execute("SELECT id FROM jobs").fetchall() == [(job.id,)]


def _holds(found, expected):
    """Later releases may add fields, and must keep every one that was there."""
    if isinstance(expected, dict):
        return all(_holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(_holds, found, expected))
    return found == expected


@pytest.mark.parametrize("dump", sorted(SCHEMAS.glob("*.sql")), ids=lambda path: path.stem)
def test_a_database_of_each_released_schema_is_read_whole(dump, database_url):
    restore(dump, database_url)
    expected = json.loads(dump.with_suffix(".json").read_text())
    with database.open_database(database_url) as engine:
        jobs = Jobs(engine)
        found = {
            "jobs": jobs.list(Listing(), False).items,
            "recommendations": Results(engine).list(Listing()).items,
            "trials": [t for job in expected["jobs"] for t in jobs.progress(job["id"], -1)[1]],
        }
        found = {
            name: [item.model_dump(mode="json") for item in items] for name, items in found.items()
        }
        assert _holds(found | {"logs": [jobs.log(job["id"]) for job in expected["jobs"]]}, expected)
        assert _claim(Queue(engine)).trials


def test_every_schema_has_such_a_database():
    revisions = [
        file.name.partition("_")[0] for file in (database.REVISIONS / "versions").glob("*.py")
    ]
    assert sorted(revisions) == [file.stem for file in sorted(SCHEMAS.glob("*.sql"))]


def test_of_many_claims_one_wins_and_a_slot_holds_one_run(engine):
    jobs, queue = Jobs(engine), Queue(engine)
    jobs.add(SPEC, [NEED]), jobs.add(SPEC, [NEED])
    first, second = queue.open_runs()
    assert sum(map(bool, _together(lambda n: queue.claim(first, f"slot {n}", "me")))) == 1
    assert queue.claim(second, queue.open_runs()[0].slot, "another") is None


def test_a_trial_is_stored_once_and_a_late_attempt_is_ignored(engine):
    jobs, queue = Jobs(engine), Queue(engine)
    job, old = jobs.add(SPEC, [NEED]), _claim(queue).run
    assert all(_together(lambda _: queue.add_trial(old, REPORT.trials[0], NEED)))
    assert (queue.give_back(old, "lost"), queue.give_back(old, "lost")) == (True, False)
    new = _claim(queue)
    late = (
        queue.add_trial(old, REPORT.trials[1], NEED),
        queue.set_log(old, "x"),
        queue.finish(old, REPORT),
    )
    assert (late, new.trials, jobs.get(job.id).status) == (
        (False,) * 3,
        REPORT.trials[:1],
        "running",
    )
    assert queue.set_log(new.run, "\0" + "x" * 2 * MAX_LOG_CHARACTERS + "\0end")
    assert (queue.finish(new.run, REPORT), queue.finish(new.run, REPORT)) == (True, False)
    assert (len(jobs.log(job.id)), len(Results(engine).list(Listing()).items)) == (
        MAX_LOG_CHARACTERS,
        1,
    )


def test_attempts_are_bounded_but_a_clean_stop_does_not_count(engine):
    jobs, queue = Jobs(engine), Queue(engine)
    job = jobs.add(SPEC, [NEED])
    for cause in [None] * 5 + ["its worker died"] * MAX_ATTEMPTS:
        queue.give_back(_claim(queue).run, cause)
    assert (jobs.get(job.id).error.code, queue.open_runs()) == ("interrupted", [])


@pytest.mark.parametrize("key", ["idempotency_key", "shared_key"])
def test_submissions_with_one_key_make_one_job(engine, key):
    assert (
        len({job.id for job in _together(lambda _: Jobs(engine).add(SPEC, [NEED], **{key: "k"}))})
        == 1
    )


def test_the_queue_is_bounded(engine):
    def submit(_):
        try:
            return Jobs(engine).add(SPEC, [NEED], most_queued=3)
        except QueueFullError:
            return None

    assert sum(map(bool, _together(submit))) == 3


@pytest.mark.parametrize("sort", ["-created", "created", "name", "-samples_per_second"])
def test_pages_hold_each_row_once_in_order(engine, sort):
    jobs = Jobs(engine)
    made = [jobs.publish(made_report(f"run {n % 3}", f"GPU {n}", 1 + n % 4 / 3)) for n in range(7)]
    keys = {
        "name": lambda job: job.spec.name,
        "samples_per_second": lambda job: job.recommendation.samples_per_second,
    }
    expected = sorted(made, key=keys.get(sort.lstrip("-"), made.index))[:: -1 if "-" in sort else 1]
    found, cursor = [], None
    for _ in range(4):
        page = jobs.list(Listing(sort=sort, cursor=cursor, limit=2), True)
        found, cursor = found + page.items, page.next_cursor
    assert ([job.id for job in found], cursor) == ([job.id for job in expected], None)
    with pytest.raises(CursorError):
        jobs.list(Listing(sort=sort, cursor="WzFlOTk5XQ"), True)


def test_users_text_stays_text(engine):
    jobs, name = Jobs(engine), "100% é'; DROP TABLE jobs --\0"
    job = jobs.add(Spec.load(SPEC, {"name": name}), [NEED])
    jobs.publish(made_report("1000"))
    assert jobs.get(job.id).spec.name == name
    for words in ("100%", "drop RESNET18", job.id[:8]):
        assert [found.id for found in jobs.list(Listing(words), True).items] == [job.id]


def _titles(found):
    return [getattr(item, "spec", item).name for item in found.items]


def test_lists_sort_and_search_by_what_is_shown(engine):
    jobs, results = Jobs(engine), Results(engine)
    for name in ("Zulu", "alpha b", None, "Überprüfung", "alphaa", "100%"):
        jobs.publish(made_report(name, "Quadro Ü"))
    on_cpu = jobs.add(SPEC.model_copy(update={"name": "zz"}), [Need("cpu", "Xeon Gold", "torch")])
    in_order = ["100%", "alpha b", "alphaa", None, "Überprüfung", "Zulu"]
    for read, others in ((lambda listing: jobs.list(listing, True), ["zz"]), (results.list, [])):
        first = read(Listing(sort="name", limit=2, counts=True))
        rest = read(Listing(sort="name", cursor=first.next_cursor))
        assert (_titles(first) + _titles(rest), first._total) == (
            in_order + others,
            6 + len(others),
        )
        for words in ("überprüfung", "UBERPRÜF quadro"):
            assert _titles(read(Listing(words))) == ["Überprüfung"]
        assert _titles(read(Listing(sort="name", offset=2, limit=2))) == in_order[2:4]
        assert read(Listing("%", counts=True))._total == 1
    assert [job.id for job in jobs.list(Listing("xeon"), True).items] == [on_cpu.id]


def test_an_upgraded_database_can_be_searched(database_url):
    restore(SCHEMAS / "0002.sql", database_url)
    with database.open_database(database_url) as engine:
        assert _titles(Jobs(engine).list(Listing("É stand-in CPU <B>"), True)) == ["é <b>"]
        assert _titles(Results(engine).list(Listing("PUBLISHED a100"))) == ["published"]


def test_an_upgraded_database_knows_each_answers_machine_and_sorts_numbers_by_value(database_url):
    restore(SCHEMAS / "0005.sql", database_url)
    with database.open_database(database_url) as engine:
        jobs, results = Jobs(engine), Results(engine)
        stored = results.list(Listing(sort="model")).items
        assert [r.host for r in stored] == [
            jobs.get(r.job_id).report.environment.host for r in stored
        ]
        jobs.publish(made_report(model="torchvision:resnet101"))
        models = [result.model for result in results.list(Listing(sort="-model")).items]
        assert models[:2] == ["torchvision:resnet101", "torchvision:resnet18"]


def test_jobs_without_a_rate_come_last_on_every_page_of_a_rising_order(engine):
    jobs, seen, cursor = Jobs(engine), [], None
    for name, rate in (("none", None), ("fast", 9), ("neither", None), ("slow", 1)):
        report = made_report(name, rate=rate or 1)
        jobs.publish(report if rate else report._of_failure(report.spec, "model_error", "no"))
    for _ in range(4):
        page = jobs.list(Listing(sort="samples_per_second", cursor=cursor, limit=1), True)
        seen, cursor = [*seen, *_titles(page)], page.next_cursor
    assert (seen, cursor) == (["slow", "fast", "none", "neither"], None)


def test_any_number_of_later_results_hide_no_sound_one(engine):
    jobs, results = Jobs(engine), Results(engine)
    sound = [jobs.publish(made_report(card=card)).id for card in ("GPU A", "GPU B")]
    busy = made_report(card="GPU A", rate=2000, quiet=False)
    job_id, moment = jobs.publish(busy).id, datetime.now(UTC)
    (row,) = recommendation_rows(job_id, busy, moment)
    copy = {c.key: getattr(row, c.key) for c in row.__table__.columns if c.key != "position"}
    with engine.begin() as connection:
        connection.execute(insert(row.__table__), [copy] * 520)
    found = results.candidates(question_key=row.question_key)
    assert [c.answer.job_id for c in found if c.answer.quiet] == sound[:1]
    ((_, compared),) = results.by_workload(None, 10)
    assert {answer.job_id for answer in compared} == set(sound)


def test_a_database_that_only_reads_is_not_healthy(engine):
    Health(engine).check()
    only_reading = {
        "sqlite": "PRAGMA query_only = ON",
        "postgresql": "SET TRANSACTION READ ONLY",
    }[engine.dialect.name]
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(only_reading))
    assert Jobs(engine).count_by_status() == {}
    with pytest.raises(problems._OUTAGES) as caught:
        Health(engine).check()
    assert b"the database is read-only" in problems._respond(None, caught.value).body

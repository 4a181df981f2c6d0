"""The mirror's tree, without a process in it."""

import os
from pathlib import Path

import pytest

from batchfit._scratch import remove, scratch_folder
from batchfit_probe.guard.mirror import Mirror
from batchfit_probe.guard.plan import SUPERVISED, FileChange, GuardPlan


@pytest.fixture
def plan():
    with scratch_folder() as folder:
        plan = GuardPlan(SUPERVISED, str(folder))
        plan.layers.mkdir(parents=True)
        Mirror.start(plan.mirror)
        yield plan


def test_a_large_folder_stays_one_link_until_it_is_written_to(plan, tmp_path):
    for number in range(300):
        (tmp_path / str(number)).touch()
    mirror, placed = Mirror(plan), plan.place(tmp_path)
    mirror.fill(tmp_path)
    mirror.prepare(str(placed), FileChange.ENTER)
    assert placed.is_symlink()
    assert mirror.prepare(f"{placed}/new", FileChange.CREATE) == f"{placed}/new"
    assert (placed.is_symlink(), len(list(placed.iterdir()))) == (False, 300)


def test_a_copy_keeps_a_files_holes(plan, tmp_path):
    with (tmp_path / "tokens").open("wb") as file:
        file.truncate(2**32)
    copy = Path(Mirror(plan).prepare(str(plan.place(tmp_path / "tokens")), FileChange.EDIT)).stat()
    assert (copy.st_size, copy.st_blocks) == (2**32, 0)
    assert plan.journal.read("copied") == [str(tmp_path / "tokens")]


def test_a_link_that_the_program_points_outside_is_followed_there(plan, tmp_path):
    mirror = Mirror(plan)
    link = Path(mirror.prepare(str(plan.place(tmp_path / "link")), FileChange.CREATE))
    link.symlink_to(tmp_path / "real")
    assert mirror.prepare(str(link), FileChange.OVERWRITE) == str(tmp_path / "real")
    assert mirror.prepare(str(link), FileChange.REMOVE) == str(link)


def test_removing_a_frozen_folder_changes_no_mode_through_its_links(tmp_path):
    (tmp_path / "weights").touch(0o644)
    (frozen := tmp_path / "frozen").mkdir()
    (frozen / "weights").symlink_to(tmp_path / "weights")
    frozen.chmod(0o555)
    mode = (tmp_path / "weights").stat().st_mode
    remove(frozen)
    assert (os.listdir(tmp_path), (tmp_path / "weights").stat().st_mode) == (["weights"], mode)  # noqa: PTH208

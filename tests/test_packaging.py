import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import REPOSITORY


@pytest.mark.long
def test_the_demo_runs_from_the_wheel_in_another_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "unpacked")
        shipped = " ".join(wheel.namelist())
    for name in (
        "_alembic/versions/0001_",
        "chart.min.js",
        "chart.LICENSE.txt",
        "_dashboard/app.js",
    ):
        assert name in shipped
    shutil.copytree(REPOSITORY / "examples/own_script", tmp_path / "own_script")
    text = (REPOSITORY / "examples/demo.py").read_text()
    (tmp_path / "demo.py").write_text(text.replace('"50s"', '"10m", "max_batch_size": 16'))
    environment = {
        "PYTHONPATH": str(tmp_path / "unpacked"),
        "BATCHFIT_HOME": str(tmp_path / "home"),
    }
    demo = [sys.executable, "demo.py", "--port", "0"]
    output = subprocess.check_output(demo, cwd=tmp_path, env=os.environ | environment, text=True)
    size, count = re.search(r"Use batch size (\d+) on cpu with (\d+) accumulation", output).groups()
    assert (int(size) > 2, int(size) * int(count)) == (True, 128)
    assert f"classify_text.py --batch-size {size} --accumulate {count}\n" in output
    assert output.splitlines()[-1].startswith("Open the dashboard: http://127.0.0.1:")

import os
import shutil
import subprocess
import sys
import zipfile

from support import REPOSITORY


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
    shutil.copy(REPOSITORY / "examples/demo.py", tmp_path)
    text = (REPOSITORY / "examples/resnet18.yaml").read_text().replace("1m", "10m")
    (tmp_path / "resnet18.yaml").write_text(text + "  max_batch_size: 2\ndtypes: fp32\n")
    environment = {
        "PYTHONPATH": str(tmp_path / "unpacked"),
        "BATCHFIT_HOME": str(tmp_path / "home"),
    }
    demo = [sys.executable, "demo.py", "--port", "0"]
    output = subprocess.check_output(demo, cwd=tmp_path, env=os.environ | environment, text=True)
    assert output.splitlines()[-1].startswith("Use batch size 2 in fp32")

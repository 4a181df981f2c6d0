"""Trackers stay off whatever the script asks for, also where uploads are allowed."""

import pytest

from loopback_servers import run_guarded

# Stand-ins with the trackers' signatures. Each gives back the settings that it was started with.
STAND_INS = {
    "wandb.py": "def init(project=None, mode=None): return mode\ndef login(): raise OSError",
    "swanlab.py": "def init(*, mode=None, **keys): return mode\ndef login(): raise OSError",
    "neptune.py": "def init_run(*, mode=None): return mode",
    "comet_ml.py": (
        "def start(api_key=None, online=None): return online\n"
        "class Experiment:\n"
        "    def __init__(self, api_key=None, disabled=False): self.disabled = disabled"
    ),
    "trackio/__init__.py": (
        "from trackio import utils\n"
        "def init(project, name=None, group=None, space_id=None): return project, space_id\n"
        "def sync(project): raise OSError"
    ),
    "trackio/utils.py": (
        "import os, pathlib\n"
        "TRACKIO_DIR = pathlib.Path(os.getenv('TRACKIO_DIR', '/real/trackio'))\n"
        "MEDIA_DIR = TRACKIO_DIR / 'media'"
    ),
}


@pytest.mark.parametrize("before", ["", "import comet_ml, trackio; from swanlab import init"])
def test_a_script_cannot_switch_a_tracker_on(tmp_path, before):
    (tmp_path / "trackio").mkdir()
    for name, source in STAND_INS.items():
        (tmp_path / name).write_text(source)
    code = """
    import comet_ml, neptune, swanlab, trackio, wandb
    assert wandb.init(mode="online") == wandb.init("project", "online") == "disabled"
    assert globals().get("init", swanlab.init)(mode="cloud") == "disabled"
    assert wandb.login() and swanlab.login()
    assert neptune.init_run(mode="async") == "debug"
    assert comet_ml.start(online=True) is False
    assert comet_ml.Experiment("key").disabled and comet_ml.Experiment("key", False).disabled
    assert trackio.init(project="net", space_id="me/runs") == ("net", None)
    assert trackio.utils.MEDIA_DIR == Path.cwd() / "scratch/trackio/media"
    trackio.sync("net")
    """
    assert run_guarded(tmp_path, code, allowed=["all"], before=before).read("host") == []

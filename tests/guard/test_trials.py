"""What a guard keeps between trials, and what it tells the user."""

import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest

from guarded_starts import start, state_of
from support import REPOSITORY, need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it chooses among Linux's guards")
_BOTH = pytest.mark.parametrize("guard", ["overlay", "supervised"])
_CONTENT = bytes(range(256)) * 1024


def _project(folder, before):
    (root := folder / "project").mkdir()
    shutil.copy(REPOSITORY / "tests/projects/guard/program.py", root)
    (root / "before.py").write_text(textwrap.dedent(before))
    return root


@pytest.fixture
def server():
    """Serves one file under any name, with the headers that the Hub's client expects."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", len(_CONTENT))
            self.send_header("ETag", hashlib.sha256(_CONTENT).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()

        def do_GET(self):
            own.fetched.append(self.path.rpartition("/")[2])
            self.do_HEAD()
            self.wfile.write(_CONTENT)

        def do_PUT(self):
            own.fetched.append("an upload")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.fetched, own.url = [], f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


@_BOTH
def test_each_download_happens_once_and_other_output_is_not_kept(guard, server, tmp_path):
    need(shutil.which("curl"), "curl")
    root = _project(
        tmp_path,
        f"""
        import os, subprocess, urllib.request
        from huggingface_hub import hf_hub_download

        if not os.path.exists("by_curl/set"):
            subprocess.run("curl -s --create-dirs -o by_curl/set {server.url}/curl", shell=True)
        if not os.path.exists("data/set"):
            os.mkdir("data")
            urllib.request.urlretrieve("{server.url}/urllib", "data/set")
        files = ["by_curl/set", "data/set", hf_hub_download("a/b", "cached")]
        files.append(hf_hub_download("a/c", "cache_dir", cache_dir="cache"))
        files.append(hf_hub_download("a/d", "local_dir", local_dir="model"))
        assert [os.path.getsize(file) for file in files] == [{len(_CONTENT)}] * 5
        os.mkdir("out")
        torch.save(torch.zeros(2**18), "out/first.pt")
        urllib.request.urlopen(urllib.request.Request("{server.url}/a", b"new", method="PUT"))
        """,
    )
    (hub := tmp_path / "hf/hub").mkdir(parents=True)
    before = state_of(root)
    variables = {"HF_HOME": hub.parent, "HF_ENDPOINT": server.url, "HF_HUB_DISABLE_XET": 1}
    variables |= {"HF_HUB_CACHE": hub, "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": 1}
    ran = start(root, "program.py", guard=guard, starts=3, env=variables)
    assert (ran.guard, ran.failure) == (guard, None)
    assert sorted(server.fetched) == ["cache_dir", "cached", "curl", "local_dir", "urllib"]
    assert state_of(root) == before
    # The real run finds the model in the real cache.
    assert (hub / "models--a--b/snapshots" / ("a" * 40) / "cached").read_bytes() == _CONTENT
    assert sorted(ran.notes) == ["hosts_reached", "upload_stopped"]
    assert all(server.url.removeprefix("http://") in note for note in ran.notes.values())


@pytest.mark.long
def test_an_output_folder_that_was_taken_for_a_download_is_dropped(server, tmp_path):
    before = f"""
        import os, urllib.request
        os.mkdir("out")
        urllib.request.urlretrieve("{server.url}/vocabulary", "out/vocabulary")
        """
    assert start(_project(tmp_path, before), "program.py", starts=3).failure is None


@pytest.mark.long
@_BOTH
def test_kernels_last_for_the_job_in_caches_that_do_not_exist_yet(guard, tmp_path):
    before = """
        import os, subprocess
        for folder in ("~/.config/miopen", "$TRITON_CACHE_DIR", "$HF_HOME/modules"):
            line = f"mkdir -p {folder} && echo >> {folder}/kernels && wc -l < {folder}/kernels"
            print("lines", int(subprocess.check_output(line, shell=True)))
        """
    (home := tmp_path / "home").mkdir()
    variables = {"HOME": home, "TRITON_CACHE_DIR": home / "a/b", "HF_HOME": tmp_path / "new"}
    ran = start(_project(tmp_path, before), "program.py", guard=guard, starts=3, env=variables)
    assert [line[-1] for line in ran.lines if line.startswith("lines")] == list("111222333")
    assert (list(home.iterdir()), (tmp_path / "new").exists()) == ([], False)


@pytest.mark.long
@_BOTH
def test_a_large_file_that_is_opened_for_writing_is_named(guard, tmp_path):
    root = _project(tmp_path, "import numpy; numpy.memmap('tokens.bin')[0] = 1")
    with (root / "tokens.bin").open("wb") as file:
        file.truncate(5 * 2**30)
    ran = start(root, "program.py", guard=guard)
    assert ran.failure is None
    assert f"opens {root}/tokens.bin (5.00 GiB) for writing" in ran.notes["large_copy"]
    assert 'mode="r"' in ran.notes["large_copy"]


@pytest.mark.long
@_BOTH
@pytest.mark.parametrize(
    "write", ["open(file, 'w')", "__import__('subprocess').run(['rm', file], check=True)"]
)
def test_a_refusal_names_the_path_and_a_remedy(guard, write, tmp_path):
    need(os.access("/var/lib", os.W_OK), "the right to write to a system folder")
    with tempfile.NamedTemporaryFile(dir="/var/lib") as file:
        ran = start(_project(tmp_path, f"file = {file.name!r}; {write}"), "program.py", guard=guard)
        assert Path(file.name).exists()
    assert f"refused a write to {file.name}" in ran.failure
    assert "as an argument of the script" in ran.failure


@pytest.mark.long
@pytest.mark.parametrize(("group", "guard"), [(4242, "overlay"), (4243, "supervised")])
def test_a_teams_project_gets_the_mirror(group, guard):
    need(os.geteuid() == 0, "the right to make files of several owners")
    with tempfile.TemporaryDirectory() as folder:
        (top := Path(folder)).chmod(0o755)
        root = _project(top, "Path('out/log').write_text('new')")
        (root / "out").mkdir()
        subprocess.run(["chown", "-R", "4242:4242", root], check=True)
        os.chown(root / "out", 4242, group)
        ran = start(root, "program.py", user=4242, env={"HOME": root})
        assert (ran.guard, ran.failure) == (guard, None)
        assert not (root / "out/log").exists()


@pytest.mark.long
@pytest.mark.parametrize("guard", ["overlay", "supervised", "landlock"])
def test_spawned_loader_workers_leave_no_semaphores(guard, tmp_path):
    need(os.geteuid() == 0, "the right to mount")
    before = """
        keys = {"num_workers": 1, "multiprocessing_context": "spawn"}
        batches = iter(torch.utils.data.DataLoader(torch.ones(64, 4), 8, **keys))
        next(batches)
        """
    (memory := tmp_path / "memory").mkdir()
    ran = start(_project(tmp_path, before), "program.py", guard=guard, binds=[(memory, "/dev/shm")])
    assert (ran.guard, ran.failure) == (guard, None)
    assert list(memory.glob("sem.*")) == []

"""Child programs that upload are stopped, and those that read are run."""

import shlex
import shutil
import subprocess

import pytest

from batchfit_probe.guard.journal import Journal
from batchfit_probe.guard.network.gate import Gate
from batchfit_probe.guard.network.programs.commands import stops_command
from loopback_servers import REAL, object_store, run_guarded
from support import need

S3, GS = "s3.amazonaws.com", "storage.googleapis.com"


@pytest.mark.parametrize(
    ("command", "stopped"),
    [
        ("aws s3 cp last.pt s3://b/last.pt --acl private", f"aws {S3}/b/last.pt"),
        ("aws --profile ls s3 sync . s3://b/run --exclude tmp", f"aws {S3}/b/run"),
        ("aws s3 cp s3://b/a s3://c/a --endpoint-url=http://minio:9000", "aws minio:9000/c/a"),
        ("aws s3 mv s3://b/a .", f"aws {S3}/b/a"),
        ("aws s3 rm --recursive s3://b/run", f"aws {S3}/b/run"),
        ("aws s3api put-object --bucket b --key a", f"aws {S3}/b/a"),
        ("aws sns publish --message done", "aws sns.amazonaws.com"),
        ("aws s3 cp s3://b/a --recursive --profile me data", None),
        ("aws s3 cp s3://b/a -", None),
        ("aws s3 ls s3://b", None),
        ("aws --region us-east-1 sts get-caller-identity", None),
        ("aws --version", None),
        ("gsutil -m cp -r ls gs://b/run", f"gsutil {GS}/b/run"),
        ("gsutil -m rm -I", f"gsutil {GS}"),
        ("gsutil -m rsync -r gs://b/data data", None),
        ("gsutil acl get gs://b", None),
        ("gcloud storage rm gs://b/a", f"gcloud {GS}/b/a"),
        ("gcloud storage cat gs://b/a", None),
        ("gcloud auth print-access-token", None),
        ("s3cmd put a s3://b/a", f"s3cmd {S3}/b/a"),
        ("rclone sync out drive:run -P", "rclone drive"),
        ("rclone purge :s3,secret_access_key=SECRET:b", "rclone s3"),
        ("rclone copy drive:data data", None),
        ("rclone lsf drive:data", None),
        ("scp -o Port=2 last.pt me@box:run/", "scp box"),
        ("scp me@box:data.tar .", None),
        ("rsync -av out/ box:out --exclude tmp", "rsync box"),
        ("rsync --remove-source-files box:data .", "rsync box"),
        ("rsync -av out/ /backup/12:00/", None),
        ("curl -sSX DELETE https://me:SECRET@api.test/runs/1", "DELETE api.test:443"),
        ("curl -u me:SECRET -sd@log hooks.test/SECRET", "POST hooks.test:80"),
        ("curl -T a https://b.s3.amazonaws.com/a?Signature=SECRET", f"PUT b.{S3}:443/a"),
        ("curl -K options --json {}", "POST unknown-host:80"),
        ("curl -G -d page=2 https://api.test/files", None),
        ("curl -d grant_type=password https://api.test/session", None),
        ("curl -fsSLodata.tar https://api.test/data.tar", None),
        ("wget --post-file=log https://api.test/", "POST api.test:443"),
        ("wget -d -T 5 https://api.test/data.tar", None),
        ("git push git@forge.test:me/net.git main", "git push forge.test"),
        ("git push ../backup main", None),
        ("git stash push", None),
        ("mail -s done me@mail.test", "mail localhost"),
    ],
)
def test_commands_are_told_apart(tmp_path, monkeypatch, command, stopped):
    """They are only read here, never run."""
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    journal = Journal(tmp_path / "journal")
    program, *words = shlex.split(command)
    assert stops_command(Gate([], journal), program, words) == bool(stopped)
    assert journal.read("upload") == ([stopped] if stopped else [])


def test_curl_and_git_write_nothing_however_they_are_started(tmp_path):
    code = """
    import os, subprocess
    file = f"{URL}/bucket/last.pt"
    assert os.system(f"curl -sf -T script.py {file}") == 0
    subprocess.run([CURL, "-sf", "-X", "DELETE", file], check=True)
    subprocess.run(["curl", "-d", "a", file], env={"PATH": os.path.dirname(CURL)}, check=True)
    pipe = f"set -o pipefail; head -c 3000000 /dev/zero | curl -T - {file}"
    subprocess.run(["bash", "-c", pipe], check=True)
    assert os.system("git -C repo push") == 0
    assert subprocess.check_output(f"curl -sf {file}", shell=True) == REAL
    assert subprocess.run(["curl", "-sf", f"{URL}/missing"]).returncode == 22
    assert subprocess.check_output(["git", "-C", "repo", "remote"]) == b"origin\\n"
    """
    curl = need(shutil.which("curl"), "curl")
    with object_store() as store:
        subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
        remote = f"http://me:SECRET@{store.address}/net.git"
        subprocess.run(
            ["git", "remote", "add", "origin", remote], cwd=tmp_path / "repo", check=True
        )
        journal = run_guarded(tmp_path, code, URL=store.url, CURL=curl)
    assert (store.received, store.objects) == ([], {"/bucket/last.pt": REAL})
    actions = ("PUT", "DELETE", "POST", "git push")
    assert journal.read("upload") == [f"{action} {store.address}" for action in actions]
    assert journal.read("host") == [store.address]


def test_a_storage_tool_runs_for_reads_and_for_an_allowed_bucket(tmp_path):
    # A stand-in for the tool, which notes its arguments. The folder's name needs quoting.
    (folder := tmp_path / "my tools").mkdir()
    (folder / "gsutil").write_text('#!/bin/sh\necho "$*" >> calls\n')
    (folder / "gsutil").chmod(0o755)
    code = """
    import os
    for words in ("cp a gs://real/a", "cp 'gs://real/a b' .", "cp a gs://cache/a"):
        assert os.system(f"gsutil {words}") == 0
    """
    journal = run_guarded(folder, code, allowed=["cache"], path=folder)
    assert (folder / "calls").read_text() == "cp gs://real/a b .\ncp a gs://cache/a\n"
    assert journal.read("upload") == [f"gsutil {GS}/real/a"]

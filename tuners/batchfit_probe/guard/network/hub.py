"""Stops the Hugging Face Hub's uploads before they start.

The HTTP hooks stop the Hub's other writes. These calls need more: they send files from native
code, need real replies on the way, or are made by trainers that also run offline.
"""

from __future__ import annotations

import functools
from typing import Any

from batchfit_probe.guard.network.gate import Gate, server_of
from batchfit_probe.hooks import after_import, rebind, wrap

_RETURN_A_URL = ("create_repo", "create_bucket", "create_commit", "upload_file", "upload_folder")
_RETURN_NOTHING = (
    *("upload_large_folder", "preupload_lfs_files", "batch_bucket_files", "copy_files"),
    *("create_branch", "create_tag", "delete_branch", "delete_tag", "delete_repo"),
)


class _Url(str):
    """Has what callers read from the Hub's `RepoUrl`, `BucketUrl` and `CommitInfo`."""

    def __new__(cls, endpoint: str, name: str) -> _Url:
        url = super().__new__(cls, f"{endpoint}/{name}")
        namespace, _, repo_name = name.rpartition("/")
        vars(url).update(
            dict.fromkeys(("url", "commit_url", "repo_url"), url)
            | dict.fromkeys(("pr_url", "pr_num", "pr_revision"))
            | {"repo_id": name, "bucket_id": name, "namespace": namespace, "repo_name": repo_name}
            | {"endpoint": endpoint, "oid": "0" * 40}
        )
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return _Url, (vars(self)["endpoint"], vars(self)["repo_id"])


def guard_hub(gate: Gate) -> None:
    after_import("huggingface_hub.hf_api", functools.partial(_guard_api, gate))


def _guard_api(gate: Gate, module: Any) -> None:
    from concurrent.futures import Future

    def call(name: str, original: Any, api: Any, *args: Any, **keys: Any) -> Any:
        repo = str(keys.get("repo_id") or keys.get("bucket_id") or (args[0] if args else ""))
        if not gate.stops(name, server_of(api.endpoint)._replace(path=f"/{repo}")):
            return original(api, *args, **keys)
        result = _Url(api.endpoint, repo) if name in _RETURN_A_URL else None
        if not keys.get("run_as_future"):
            return result
        future: Future[object] = Future()
        future.set_result(result)
        return future

    for name in (*_RETURN_A_URL, *_RETURN_NOTHING):
        wrap(module.HfApi, name, functools.partial(call, name))
        # The package's functions are methods of one HfApi, bound before the change.
        if bound := getattr(module, name, None):
            rebind(name, bound, getattr(bound.__self__, name))

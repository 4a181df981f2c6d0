"""A real Ray cluster on loopback. Left to itself, Ray asks cloud metadata addresses where it runs
and posts a report; this environment turns both off."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock


class Cluster:
    def __init__(self):
        from ray import cluster_utils

        self.ray = cluster_utils.Cluster()
        self.add_node(include_dashboard=False)
        self.address = self.ray.address

    def add_node(self, card="", **options):
        """`card` names the stand-in GPU that the node has."""
        resources = {"num_cpus": 1, "num_gpus": int(bool(card)), "object_store_memory": 2**27}
        path = f"{Path(__file__).with_name('few_frameworks')}{os.pathsep}{os.environ['PYTHONPATH']}"
        with mock.patch.dict(os.environ, STAND_IN_CARD=card, PYTHONPATH=path):
            return self.ray.add_node(node_ip_address="127.0.0.1", **resources | options)


@contextlib.contextmanager
def running_cluster():
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with mock.patch.dict(os.environ, quiet):
            cluster = Cluster()
            try:
                yield cluster
            finally:
                cluster.ray.shutdown()

import json
import os
import subprocess
import sys

from support import REPOSITORY


def scores(tmp_path, seconds, **environment):
    """On a made-up curve with a peak, whose steps take `seconds` or more."""
    rates = {2**n: 2**n / (1 + 2**n / 8 + 4**n / 4096) / seconds for n in range(10)}
    rows = ["source,device,framework,workload,mode,dtype,batch_size,samples_per_s"]
    rows += [f"made-up,none,none,peak,train,,{size},{rate}" for size, rate in rates.items()]
    (tmp_path / "curves.csv").write_text("\n".join(rows))
    folder = REPOSITORY / "benchmarks/replay"
    options = ["--policy", folder / "policy.py", "--curves", tmp_path / "curves.csv", "--json"]
    command = [sys.executable, folder / "replay.py", *options]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))["batch"]


def test_the_replay_scores_both_policies(tmp_path):
    found = scores(tmp_path, 0.1)
    for name in ("batchfit", "batchfit_defaults"):
        assert found[name]["mean_loss_pct"] < 4 < found["lightning_power"]["mean_loss_pct"]
        assert found[name]["ooms_per_search"] == 0


def test_the_defaults_keep_their_time_limit_unless_it_is_set(tmp_path):
    shipped, lifted = scores(tmp_path, 60), scores(tmp_path, 60, TIME_LIMIT="720h")
    assert shipped["batchfit"] == lifted["batchfit"]
    assert lifted["batchfit_defaults"]["mean_loss_pct"] < 5
    assert shipped["batchfit_defaults"]["mean_loss_pct"] > 20

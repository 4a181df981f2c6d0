import json
import subprocess
import sys

from support import REPOSITORY


def test_the_replay_scores_both_policies_on_a_made_up_curve(tmp_path):
    rows = ["source,device,framework,workload,mode,dtype,batch_size,samples_per_s"]
    rows += [
        f"made-up,none,none,peak,train,,{2**n},{2**n / (8 + 2**n + 4**n / 512)}" for n in range(10)
    ]
    (tmp_path / "curves.csv").write_text("\n".join(rows))
    folder = REPOSITORY / "benchmarks/replay"
    options = ["--policy", folder / "policy.py", "--curves", tmp_path / "curves.csv", "--json"]
    scores = json.loads(subprocess.check_output([sys.executable, folder / "replay.py", *options]))[
        "batch"
    ]
    for name in ("batchfit", "batchfit_defaults"):
        assert scores[name]["mean_loss_pct"] < 4 < scores["lightning_power"]["mean_loss_pct"]
        assert scores[name]["ooms_per_search"] == 0

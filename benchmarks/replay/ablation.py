"""Switches each of the search's rules off in turn, and shows what the replay's scores lose.

ablation.py CURVES [SEEDS [RULE...]]
"""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from batchfit._search.policy import POLICY
from device import load
from peers import PEERS
from policy import policy, policy_with_defaults
from replay import play, summarise

# The values that switch each rule off.
RULES = {
    "look ahead for a lagging variant": {"horizon_factor": 0},
    "share the knee": {"known_knee_spread": 0},
    "find a cliff's edge": {"cliff_drop": math.inf},
    "repeat points": {"max_visits": 1},
    "least price of a trial": {"least_trial_share": 0},
    "higher price below the leader": {"inner_price_factor": 1},
    "stop at a power of two": {"power_gap": 1},
    "cheap second block": {"cheap_block_share": 0},
    "repeat a surprising block": {"surprise": math.inf},
    "pruning": {"pruning_sigmas": math.inf},
    "drop interrupted blocks": {"outlier_sigmas": math.inf},
    "doubt in ties": {"tie_doubt_share": 0},
    "finalists": {"max_finalists": 1},
    "short ending": {"gain_worth_short_ending": math.inf},
    "model drift": {"drift": ((0.0, 1.0),)},
    "cautious far from the limit": {"far_limit_power": 1},
}


def main(curves: str, seeds: str = "1", *names: str) -> None:
    single, joint = load(Path(curves))
    columns = {
        "policy": (policy, single),
        "defaults": (policy_with_defaults, single),
        "defaults, dtypes": (policy_with_defaults, joint),
    }
    numbers = range(10, 10 + int(seeds))
    references = [play(PEERS["ludwig"], tasks, numbers) for _, tasks in columns.values()]
    print(f"{'% lost, time, OOMs':34}" + "".join(f"{name:>22}" for name in columns))
    for name in ("all rules", *(names or RULES)):
        rules, line = replace(POLICY, **RULES.get(name, {})), f"{name:34}"
        for (run, tasks), reference in zip(columns.values(), references, strict=True):
            found = summarise(play(partial(run, rules=rules), tasks, numbers), reference)
            line += "{mean_loss_pct:9.2f}{time_vs_ludwig:7.3f}{ooms_per_search:6.2f}".format(
                **found
            )
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

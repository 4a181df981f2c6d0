"""What the service says when Ray lets it down. No cluster runs here; `ray.init` is a stand-in."""

from unittest import mock

import pytest


@pytest.mark.ray
def test_a_machine_that_is_no_node_is_told_how_to_join(monkeypatch):
    from batchfit_service._running import ray_driver

    parent = mock.Mock(order={"address": "head:6379"})
    monkeypatch.setattr(ray_driver, "Parent", lambda: parent)
    monkeypatch.setattr(ray_driver.ray, "init", mock.Mock(side_effect=RuntimeError("No node.")))
    ray_driver.main()
    problem = parent.send.call_args.kwargs["problem"]
    assert problem.startswith("RuntimeError: No node. ")
    assert "`ray start --address head:6379 --num-cpus 0 --num-gpus 0`" in problem

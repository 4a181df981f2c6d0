"""Scripts whose loop and parser belong to a library."""

import pytest

from batchfit._search.bench import Point

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("script libraries")]


@pytest.mark.parametrize(
    ("script", "argv", "flag", "own", "samples"),
    [
        (
            "hub_trainer.py",
            "--output_dir out --use_cpu --gradient_accumulation_steps 2 --save_steps 2 "
            "--eval_strategy steps --eval_steps 2 --eval_on_start --push_to_hub",
            "--per_device_train_batch_size",
            8,
            20_000,
        ),
        ("lit.py", "", "--bs", 32, 200_000),
        ("language.py", "batch={batch_size} accumulate=2", "batch", 8, None),
        ("embed.py", "", "--batchSize", 4, None),
        ("keras_fit.py", "--samples 72", "--batch_size", 32, 72),
        ("keras_fit.py", "--samples 96 --use pipeline", "--batch_size", 32, None),
        ("keras_fit.py", "--samples 960 --use predict", "--batch_size", 32, 960),
    ],
)
def test_its_flag_its_size_and_its_samples_are_found(
    project_of, monkeypatch, script, argv, flag, own, samples
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project = project_of(script, "tensorflow" if "keras" in script else "torch")
    before = sorted(project.root.rglob("*"))
    with project.bench(argv) as bench:
        data = bench.load()
        assert (data.batch_size, data.size) == (own, samples)
        infers = script == "embed.py" or "predict" in argv
        assert bench.adapted(project.spec(argv)).mode == ("infer" if infers else "train")
        bench.warm_up(Point(24, "as-is"), 1, "search")
        block = bench.run(6)
        assert block.samples == 24 * block.steps >= 144
        assert (bench.model.batch_flag, bench.model.own_dtype) == (flag, "fp32")
    assert sorted(project.root.rglob("*")) == before


def test_tracing_for_a_short_last_batch_of_fit_is_not_timed(written):
    script = """
        import time, keras, numpy
        class SlowToTrace(keras.layers.Dense):
            def call(self, x):
                time.sleep(3 * (x.shape[0] != 16 and self.steps > 0))
                self.steps += x.shape[0] == 16
                return super().call(x)
        layer = SlowToTrace(1)
        layer.steps = 0
        model = keras.Sequential([keras.Input((4,)), layer])
        model.compile("sgd", "mse")
        rows = numpy.ones((16 * 40 + 8, 4))
        model.fit(rows, rows[:, 0], batch_size=16, epochs=999, verbose=0)
    """
    with written(script, "keras").bench("") as bench:
        bench.load()
        bench.warm_up(Point(16, "as-is"), 1, "confirm")
        assert bench.run(82).seconds < 3

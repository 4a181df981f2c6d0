"""The step that `fit` or `predict` runs, as plain functions for a graph."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from batchfit_probe.backends import audit, record, steps
from batchfit_probe.backends.tensorflow import compat, policies
from batchfit_probe.backends.tensorflow.gradients import identity, noting_gradients
from batchfit_probe.data.structures import flatten
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import refusal


def split(batch: Any) -> tuple[Any, ...]:
    """Inputs, targets and sample weights."""
    return (*batch, None, None)[:3] if isinstance(batch, tuple) else (batch, None, None)


class KerasSteps(steps.Steps):
    """What every kind of step needs in TensorFlow: a graph for each trial, in the right dtype."""

    # The traced function that `compute` calls.
    function: Any = None

    def __init__(self, model: Any, context: steps.Context) -> None:
        super().__init__(model, context)
        self.asks_for_xla = bool(compat.compile_settings(model) and model.jit_compile)
        policy = self.precision.keras_policy or ""
        self.keeps_state = compat.is_stateful(model)
        self.ignored_policy = bool(policy) and policies.ignores(model, policy)
        if self.ignored_policy:
            tf.keras.mixed_precision.set_global_policy(policy)
            self.model = policies.with_policy(model, policy)

    @abstractmethod
    def _step(self, batch: Any) -> Any:
        """One whole step, to be traced."""

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        super().begin(precision, accumulating, shapes_vary)
        # A new graph: an old one would go on to a graph for any batch size, which is slower.
        self.function = self._graph(self._step)

    def called(self, batch: Any) -> dict[str, Any] | None:
        inputs, targets, _ = split(batch)
        found = record.of_call("", batch, [inputs], {}, targets)
        given = [part for part in split(batch)[: 3 if self.trains else 1] if part is not None]
        name = "train_step" if self.trains else "predict_step"
        return found | {"runner": "keras", "call": record.shown_call(name, given)}

    def _warm_up(self, batch: Any) -> bool:
        was_warm = super()._warm_up(batch)
        if not was_warm and self.precision.is_half:
            self._verify_dtype(batch)
        return was_warm

    def compute(self, batch: Any) -> None:
        self.result = self.function(batch)

    def release(self) -> None:
        self.result = self.function = None

    def _graph(self, function: Callable[..., Any]) -> Any:
        return tf.function(function, jit_compile=self._job["compile"], reduce_retracing=True)

    def _verify_dtype(self, batch: Any) -> None:
        """Layers may keep a policy of their own."""
        graph = self.function.get_concrete_function(batch).graph
        operations = [op for op in graph.get_operations() if op.type not in ("Cast", "Const")]
        seen = {out.dtype.name for op in operations for out in op.outputs if out.dtype.is_floating}
        if self.precision.computes_in not in seen:
            raise steps.did_not_run(self.precision, seen)


class Inference(KerasSteps):
    """The step of `predict`."""

    mode = "infer"

    def _step(self, batch: Any) -> Any:
        return self.model.predict_step(batch)

    def evaluate(self, batch: Any, loss_scale: Any) -> steps.Results:
        return {"outputs": self._step(batch)}


class Training(KerasSteps):
    """The step of `fit`, or where the job names a loss or accumulates, one like it."""

    mode, trains = "train", True
    optimizer: Any = None
    # How many batches an update averages. Set it before the first.
    accumulation = 1

    def __init__(self, model: Any, context: steps.Context) -> None:
        # A copy with another policy is not compiled, so these are read first.
        settings = compat.compile_settings(model)
        super().__init__(model, context)
        model, job = self.model, self._job
        if not model.trainable_weights:
            raise steps.nothing_to_train()
        self._loss_name = job["loss"]
        given = job["dataset"]["batch"] or job["dataset"]["source"] or ""
        self._makes_batches = not given.startswith(("python:", "live:"))
        self._sums: list[Any] = []
        self._has_gradient: dict[int, bool] = {}
        self._compiled_loss = settings and settings.get("loss")
        self._is_compiled = settings is not None and job["loss"] == "auto"
        has_own_step = type(model).train_step.__module__.partition(".")[0] != "keras"
        self.repeatable = not (has_own_step and job["loss"] == "auto")
        if not self.repeatable and type(model).compile.__module__.partition(".")[0] != "keras":
            return  # it has compiled itself, with optimizers under names of its own
        is_scaled = any(x.dtype_policy.name == "mixed_float16" for x in compat.layers_of(model))
        chosen = self._choose_optimizer(settings)
        chosen = compat.without_schedule(chosen) if job["objective"] == "learning" else chosen
        self.optimizer = compat.new_optimizer(chosen, is_scaled)
        if self.repeatable:
            # A graph that makes variables is traced twice.
            self.optimizer.build(model.trainable_weights)
        if self._is_compiled or not self.repeatable:
            fixed = {"jit_compile": False, "steps_per_execution": 1, "run_eagerly": False}
            model.compile(**{**(settings or {}), **fixed, "optimizer": self.optimizer})

    def _step(self, batch: Any) -> Any:
        if self._is_compiled or not self.repeatable:
            # `fit` gives an array without targets as it is; the user's own data keeps its form.
            is_alone = isinstance(batch, tuple) and len(batch) == 1 and tf.is_tensor(batch[0])
            logs = self.model.train_step(batch[0] if is_alone and self._makes_batches else batch)
            return logs.get("loss", logs)
        loss, _, gradients = self._gradients(batch, self._scaled)
        compat.apply(self.optimizer, gradients, self.model.trainable_weights)
        return loss

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        super().begin(precision, accumulating, shapes_vary)
        if not accumulating:
            return
        if not self.repeatable:
            fix = "remove `limits.effective_batch_size`, or name a loss function"
            raise refusal("bad_model", f"a custom train_step cannot accumulate gradients; {fix}")
        self._sums = self._sums or [
            tf.Variable(tf.zeros(weight.shape, weight.dtype), trainable=False)
            for weight in self.model.trainable_weights
        ]
        self.function, self._update = self._graph(self._accumulate), self._graph(self._apply_sums)

    def called(self, batch: Any) -> dict[str, Any] | None:
        found = super().called(batch) or {}
        if self._own_loss:
            found = self._called_by_own_loss(batch) | {"loss_code": None}
        trained = sum(weight.size for weight in self._weights() if weight.has_gradient)
        total = sum(math.prod(weight.shape) for weight in self.model.weights)
        stepped = (getattr(found, "inner_optimizer", found) for found in self._stepped())
        return found | {
            "loss": self._loss_in_words(batch),
            "optimizer": ", ".join(type(optimizer).__name__ for optimizer in stepped) or None,
            "trained_share": trained / total if self._has_gradient else None,
        }

    def _loss_in_words(self, batch: Any) -> str:
        if not self.repeatable or (self._is_compiled and not self._compiled_loss):
            return "the model's own"
        if self._is_compiled:
            losses = flatten(self._compiled_loss)
            return " + ".join(
                str(getattr(loss, "__name__", None) or getattr(loss, "name", loss))
                for loss in losses
            )
        if self._loss_name != "auto":
            return self._loss_name.rpartition(":")[2]
        if (target := next(iter(flatten(split(batch)[1])), None)) is None:
            return "outputs against zero"
        return "mse" if target.dtype.is_floating else "cross_entropy"

    def _audit(self, batch: Any) -> None:
        # A step of the model's own may do without a tape, and hide its optimizers.
        if self._has_gradient:
            has_stepped = bool(self._stepped()) or not self._optimizers()
            fix = "Give every output a loss, or set trainable = False on those layers."
            audit.judge_training(self._job, self._weights(), has_stepped, fix)
        if self._loss_in_words(batch) == "outputs against zero":
            self.has_stand_in_loss = True
            audit.note_stand_in_loss(self._job, "the output", has_targets=False)

    def _weights(self) -> list[audit.Weight]:
        found = []
        for weight in self.model.trainable_weights:
            is_trained = self._has_gradient.get(identity(weight), False)
            name = getattr(weight, "path", weight.name)
            found.append(audit.Weight(name, math.prod(weight.shape), is_trained, is_trained))
        return found

    def _optimizers(self) -> list[Any]:
        held = (part for layer in compat.layers_of(self.model) for part in vars(layer).values())
        parts = [self.optimizer, *flatten(list(held))]
        return list({id(x): x for x in parts if hasattr(x, "apply_gradients")}.values())

    def _stepped(self) -> list[Any]:
        return [optimizer for optimizer in self._optimizers() if compat.has_stepped(optimizer)]

    def _warm_up(self, batch: Any) -> bool:
        before = compat.loss_scale(self.optimizer)
        with noting_gradients(self._has_gradient):
            is_warm = super()._warm_up(batch)
        # A step that overflows lowers the scale, and skips the optimizer.
        return is_warm and compat.loss_scale(self.optimizer) >= before

    def update(self) -> None:
        if self.accumulating:
            self._update()

    def _accumulate(self, batch: Any) -> Any:
        loss, _, gradients = self._gradients(batch, self._scaled)
        for total, gradient in zip(self._sums, gradients):
            if gradient is not None:
                total.assign_add(tf.convert_to_tensor(gradient))
        return loss

    def _apply_sums(self) -> None:
        gradients = [total.read_value() / self.accumulation for total in self._sums]
        compat.apply(self.optimizer, gradients, self.model.trainable_weights)
        for total in self._sums:
            total.assign(tf.zeros_like(total))

    def evaluate(self, batch: Any, loss_scale: Any) -> steps.Results:
        if not self.repeatable:
            return {"loss": self._step(batch)}
        loss, outputs, gradients = self._gradients(
            batch, lambda loss: loss * tf.cast(loss_scale, loss.dtype)
        )
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]
        unscaled = [gradient / tf.cast(loss_scale, gradient.dtype) for gradient in dense]
        return {"outputs": outputs, "loss": loss, "gradients": unscaled}

    def loss_of(self, batch: Any) -> Any:
        """The step's loss, without dropout and without the step."""
        if not self.repeatable and type(self.model).test_step is not tf.keras.Model.test_step:
            self.model.reset_metrics()
            return self.model.test_step(batch)["loss"]
        if not self.repeatable and not self._compiled_loss:
            fix = "give the model a test_step that returns its loss, or name a loss function"
            raise refusal("bad_loss", f"a custom train_step gives no loss without training; {fix}")
        return self._loss(batch, is_training=False)[0]

    def gradients_of(self, batch: Any) -> list[Any]:
        """Those of `loss_of`, for each trainable weight."""
        with tf.GradientTape() as tape:
            loss = self.loss_of(batch)
        found = tape.gradient(loss, self.model.trainable_weights, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in found]

    def _scaled(self, loss: Any) -> Any:
        return compat.scaled(self.optimizer, loss)

    def _gradients(self, batch: Any, scaled: Callable[[Any], Any]) -> tuple[Any, Any, list[Any]]:
        with tf.GradientTape() as tape:
            loss, outputs = self._loss(batch)
            target = scaled(loss)
        return loss, outputs, tape.gradient(target, self.model.trainable_weights)

    def _loss(self, batch: Any, is_training: bool = True) -> tuple[Any, Any]:
        if self._own_loss:
            loss = self._own_loss(self.model, batch)
            if not tf.is_tensor(loss) or loss.shape.num_elements() != 1:
                raise steps.not_a_scalar(loss)
            return _wide(loss), []
        inputs, targets, weights = split(batch)
        outputs = self.model(inputs, training=is_training)
        if self._is_compiled:
            return self.model.compute_loss(inputs, targets, outputs, weights), outputs
        if self._criterion:
            if targets is None:
                raise steps.needs_targets(self._loss_name.rpartition(":")[2])
            terms = [self._criterion(targets, outputs), *self.model.losses]
            return tf.add_n([_wide(tf.reduce_mean(term)) for term in terms]), outputs
        found = [output for output in tf.nest.flatten(outputs) if output.dtype.is_floating]
        given = [*tf.nest.flatten(targets), *[None] * len(found)]
        if given[0] is None and self._loss_name == "cross_entropy":
            raise steps.needs_targets()
        # Every head is trained, or its backward pass and optimizer state would go unmeasured.
        terms = [*map(self._compare, found, given), *self.model.losses]
        return tf.add_n([_wide(tf.reduce_mean(term)) for term in terms]), outputs

    def _compare(self, output: Any, target: Any) -> Any:
        losses, logits = tf.keras.losses, getattr(output, "_keras_logits", output)
        output, logits = _wide(output), _wide(logits)
        if target is None:
            return tf.square(output)
        is_alike = output.shape.rank == target.shape.rank and output.shape[-1] == target.shape[-1]
        if self._loss_name == "mse" or (self._loss_name == "auto" and target.dtype.is_floating):
            return tf.square(output - tf.reshape(tf.cast(target, output.dtype), tf.shape(output)))
        if output.shape[-1] == 1:
            target = tf.reshape(tf.cast(target, output.dtype), tf.shape(output))
            return losses.binary_crossentropy(target, logits, from_logits=True)
        compare = (
            losses.categorical_crossentropy if is_alike else losses.sparse_categorical_crossentropy
        )
        return compare(target, logits, from_logits=True)

    def _choose_optimizer(self, settings: Any) -> Any:
        name, optimizers = self._job["optimizer"], tf.keras.optimizers
        if ":" in name:
            if not hasattr(made := self._own_optimizer(), "apply_gradients"):
                raise refusal("bad_optimizer", f"{name} must return a Keras optimizer")
            return made
        if settings is not None and name == "adamw":
            return settings["optimizer"]
        self.has_own_optimizer = False
        if name == "sgd":
            return optimizers.SGD(steps.LEARNING_RATE, momentum=0.9)
        return (optimizers.Adam if name == "adam" else optimizers.AdamW)(steps.LEARNING_RATE)


def _wide(tensor: Any) -> Any:
    return tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)

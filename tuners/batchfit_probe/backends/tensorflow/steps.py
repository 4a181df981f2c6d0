"""The step that `fit` or `predict` runs, as plain functions for a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal

# The rate does not change a step's cost; a tiny one keeps a repeated batch from being learnt.
_RATE = 1e-6


def split(batch: Any) -> tuple[Any, ...]:
    """Inputs, targets and sample weights."""
    return (*batch, None, None)[:3] if isinstance(batch, tuple) else (batch, None, None)


class Inference:
    # Whether `results` gives what `step` computes, without changing the weights.
    repeatable = True
    optimizer: Any = None

    def __init__(self, model: Any) -> None:
        self.model = model

    def step(self, batch: Any) -> Any:
        return self.model.predict_step(batch)

    def results(self, batch: Any, scale: Any) -> dict[str, Any]:
        return {"outputs": self.step(batch)}


class Training(Inference):
    def __init__(
        self,
        model: Any,
        settings: dict[str, Any] | None,
        job: Job,
        project: Project,
        is_scaled: bool,
    ) -> None:
        """`settings` are those that the model was compiled with."""
        super().__init__(model)
        if not model.trainable_weights:
            raise refusal("bad_model", "the model has nothing to train; use mode: infer")
        self._loss_name = job["loss"]
        self._own_loss = project.function(job["loss"]) if ":" in job["loss"] else None
        self._sums: list[Any] = []
        self._is_compiled = settings is not None and job["loss"] == "auto"
        has_own_step = type(model).train_step.__module__.partition(".")[0] != "keras"
        self.repeatable = not (has_own_step and job["loss"] == "auto")
        if not self.repeatable and type(model).compile.__module__.partition(".")[0] != "keras":
            return  # it has compiled itself, with optimizers under names of its own
        chosen = _optimizer(model, settings, job, project)
        self.optimizer = compat.new_optimizer(chosen, is_scaled)
        if self.repeatable:
            # A graph that makes variables is traced twice.
            self.optimizer.build(model.trainable_weights)
        if self._is_compiled or not self.repeatable:
            fixed = {"jit_compile": False, "steps_per_execution": 1, "run_eagerly": False}
            model.compile(**{**(settings or {}), **fixed, "optimizer": self.optimizer})

    def step(self, batch: Any) -> Any:
        if self._is_compiled or not self.repeatable:
            logs = self.model.train_step(batch)
            return logs.get("loss", logs)
        loss, _, gradients = self._gradients(batch, self._scaled)
        compat.apply(self.optimizer, gradients, self.model.trainable_weights)
        return loss

    def begin_accumulating(self) -> None:
        if not self.repeatable:
            fix = "remove limits.effective_batch_size, or name a loss function"
            raise refusal("bad_model", f"a custom train_step cannot accumulate gradients; {fix}")
        self._sums = self._sums or [
            tf.Variable(tf.zeros(weight.shape, weight.dtype), trainable=False)
            for weight in self.model.trainable_weights
        ]

    def accumulate(self, batch: Any) -> Any:
        loss, _, gradients = self._gradients(batch, self._scaled)
        for total, gradient in zip(self._sums, gradients):
            if gradient is not None:
                total.assign_add(tf.convert_to_tensor(gradient))
        return loss

    def apply_accumulated(self) -> None:
        gradients = [total.read_value() for total in self._sums]
        compat.apply(self.optimizer, gradients, self.model.trainable_weights)
        for total in self._sums:
            total.assign(tf.zeros_like(total))

    def results(self, batch: Any, scale: Any) -> dict[str, Any]:
        if not self.repeatable:
            return {"loss": self.step(batch)}
        loss, outputs, gradients = self._gradients(
            batch, lambda loss: loss * tf.cast(scale, loss.dtype)
        )
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]
        unscaled = [gradient / tf.cast(scale, gradient.dtype) for gradient in dense]
        return {"outputs": outputs, "loss": loss, "gradients": unscaled}

    def _scaled(self, loss: Any) -> Any:
        return compat.scaled(self.optimizer, loss)

    def _gradients(self, batch: Any, scaled: Callable[[Any], Any]) -> tuple[Any, Any, list[Any]]:
        with tf.GradientTape() as tape:
            loss, outputs = self._loss(batch)
            target = scaled(loss)
        return loss, outputs, tape.gradient(target, self.model.trainable_weights)

    def _loss(self, batch: Any) -> tuple[Any, Any]:
        if self._own_loss:
            loss = self._own_loss(self.model, batch)
            if not tf.is_tensor(loss) or loss.shape.num_elements() != 1:
                kind = f"shape {loss.shape}" if hasattr(loss, "shape") else type(loss).__name__
                raise refusal("bad_loss", f"the loss must be a scalar tensor, not {kind}")
            return _wide(loss), []
        inputs, targets, weights = split(batch)
        outputs = self.model(inputs, training=True)
        if self._is_compiled:
            return self.model.compute_loss(inputs, targets, outputs, weights), outputs
        found = [output for output in tf.nest.flatten(outputs) if output.dtype.is_floating]
        given = [*tf.nest.flatten(targets), *[None] * len(found)]
        if given[0] is None and self._loss_name == "cross_entropy":
            raise refusal("bad_loss", "cross_entropy needs targets; add them, or use loss: mse")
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


def _wide(tensor: Any) -> Any:
    return tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)


def _optimizer(model: Any, settings: dict[str, Any] | None, job: Job, project: Project) -> Any:
    name, optimizers = job["optimizer"], tf.keras.optimizers
    if ":" in name:
        made = project.function(name)(model)
        if not hasattr(made, "apply_gradients"):
            raise refusal("bad_optimizer", f"{name} must return a Keras optimizer")
        return made
    if settings is not None and name == "adamw":
        return settings["optimizer"]
    if name == "sgd":
        return optimizers.SGD(_RATE, momentum=0.9)
    return (optimizers.Adam if name == "adam" else optimizers.AdamW)(_RATE)

"""The size of TensorFlow's memory pool on a GPU, which both the job and its program may set."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

_MIB = 2**20


class Pool:
    """It gets the lower of the two limits. TensorFlow would refuse memory growth beside ours, and
    let the program's limit replace ours."""

    def __init__(self) -> None:
        self.size = 0
        self._cap = 0
        self._asked: list[Any] = []
        self._is_configuring = False
        # Every public name for these two settings leads here.
        own = context.context()
        self._configure = type(own).set_logical_device_configuration.__get__(own)
        own.set_memory_growth = lambda device, enable: None
        own.set_logical_device_configuration = self._ask

    def limit(self, size: int) -> None:
        self._cap = max(1, size // _MIB)
        with contextlib.suppress(RuntimeError):  # after a tensor, the measured peak judges alone
            self._apply()

    def _ask(self, device: Any, parts: list[Any]) -> None:
        if self._is_configuring or device.device_type != "GPU":
            self._configure(device, parts)
        else:
            self._asked = parts
            self._apply()

    def _apply(self) -> None:
        limits = [part.memory_limit for part in self._asked] or [self._cap]
        limits = [max(1, int(limit * min(1, self._cap / sum(limits)))) for limit in limits]
        parts = [tf.config.LogicalDeviceConfiguration(memory_limit=limit) for limit in limits]
        self._is_configuring = True
        try:
            gpu = tf.config.list_physical_devices("GPU")[0]
            tf.config.set_logical_device_configuration(gpu, parts)
        finally:
            self._is_configuring = False
        self.size = sum(limits) * _MIB

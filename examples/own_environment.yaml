# The Python named here needs TensorFlow, and nothing of batchfit.
# `make .venv-oldest/installed` makes one.
interpreter: ../.venv-oldest/bin/python
model: python:keras_model/model.py:build
limits:
  max_batch_size: 256

"""Watches a program that uses TensorFlow: in the loops of Keras, or in a loop of its own."""

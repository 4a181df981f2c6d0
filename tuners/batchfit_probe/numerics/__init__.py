"""Precisions, and whether a model computes the same in each."""

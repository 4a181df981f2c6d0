"""The two modules of the probe that descriptors are checked against."""

"""A stand-in for a CUDA GPU and a framework on it, for tests and `make bench-card`.

It computes nothing: steps sleep, and memory is only counted. Its sizes are from these sources:

- Allocator: `c10/core/AllocatorConfig.h` of PyTorch 2.14.
- Context: 300 MB to 1 GB, growing as kernels load (pytorch/pytorch issues 107667 and 28113), and
  outside the allocator's cap (107667).
- Start of a context: 1 to 4 s (issues 39005 and 22583).
- Kernel search: 0.6 to 2.3 s for each new shape (issue 2759).
- Throttling: up to 11%, from 1965 to 1740 MHz (TechPowerUp, review of a Zotac RTX 3060 Ti).
- Poisoning: `cudaErrorIllegalAddress` in CUDA 13's `driver_types.h`.

The rest is assumed, such as how fast the clocks move and how large the search's scratch is.
"""

from batchfit_probe import extension

BACKEND = extension.Backend("stand_in_card.framework:StandInGpu", "stand_in_card", "none")
CATALOGUE = extension.Catalogue("standincard", "stand_in_card.framework:Networks")

"""The search. It sees a `Bench` and nothing else: no clock, process or database."""

import warnings

# Optuna imports tqdm, which says this in a notebook though no bar is ever drawn.
warnings.filterwarnings("ignore", "IProgress not found")

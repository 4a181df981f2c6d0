"""`python -m batchfit_cli`."""

from batchfit_cli import main

main()

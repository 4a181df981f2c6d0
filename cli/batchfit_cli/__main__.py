from batchfit_cli import main

main()

"""`python -m poet` is the `poet` command."""

from poet.cli.app import main

main()

"""`python -m subfit` is the `subfit` command."""

from subfit.cli.commands import main

if __name__ == "__main__":
    main()

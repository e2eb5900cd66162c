"""`python -m tlambda`."""

from tlambda.cli import main

if __name__ == "__main__":
    main()

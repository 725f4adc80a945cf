"""`python -m pyoptprog` is the `pyoptprog` command."""

from pyoptprog.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

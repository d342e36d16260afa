"""`python -m qnnkit_cli`."""

import sys

from qnnkit_cli import main

if __name__ == "__main__":
    sys.exit(main())

"""`python -m jaxlin`."""

import sys

from jaxlin.cli.main import main

if __name__ == "__main__":
    sys.exit(main())

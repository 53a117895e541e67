"""`python -m gramian`."""

import sys

from gramian._cli import main

if __name__ == "__main__":
    sys.exit(main())

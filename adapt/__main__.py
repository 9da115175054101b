"""`python -m adapt`, which lets a launcher start any command: `accelerate launch -m adapt check ...`."""

import sys

from adapt.cli import main

if __name__ == "__main__":
    sys.exit(main())

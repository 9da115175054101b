"""The entry for `accelerate launch`. It takes the arguments of `adapt run`."""

import sys

from adapt.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))

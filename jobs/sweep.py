"""Ray job that runs a scaling study. It takes the arguments of `jetray sweep`.

ray job submit -- python jobs/sweep.py [PRESET|FILE.yaml] [--data PATH] [--out DIR]
"""

import sys

from jetray.cli import app

if __name__ == "__main__":
    app(["sweep", *sys.argv[1:]], prog_name="jetray")

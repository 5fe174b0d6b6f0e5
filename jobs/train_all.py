"""Ray job that runs the tagging-limit study. It takes the arguments of `jetray run`.

ray job submit -- python jobs/train_all.py [PRESET|FILE.yaml] [--data PATH] [--out DIR]
    [--time-budget DURATION]
"""

import sys

from jetray.cli import app

if __name__ == "__main__":
    app(["run", *sys.argv[1:]], prog_name="jetray")

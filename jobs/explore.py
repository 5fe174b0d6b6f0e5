"""Ray job that maps the space of jets. It takes the arguments of `jetray explore`.

ray job submit -- python jobs/explore.py [FILES] [--preset NAME] [--out DIR]
"""

import sys

from jetray.cli import app

if __name__ == "__main__":
    app(["explore", *sys.argv[1:]], prog_name="jetray")

"""The main program of //:qnnkit: runs the wheel's console script, in the folder where the user typed the command."""

import os
import sys
from importlib.metadata import entry_points

if __name__ == "__main__":
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    (script,) = entry_points(group="console_scripts", name="qnnkit")
    sys.argv[0] = script.name
    sys.exit(script.load()())

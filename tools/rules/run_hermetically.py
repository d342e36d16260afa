"""The main program of the rules in models.bzl: the command line, with nothing taken from the user's set-up."""

import os
import sys
import tempfile

import qnnkit_cli

if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith(("QNN", "QAIRT"))]:
        del os.environ[variable]  # They would choose another of Qualcomm's libraries than the pinned one.
    arguments = [os.path.expandvars(word) if word.startswith("--html=") else word for word in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = home
        sys.exit(qnnkit_cli.main(arguments))

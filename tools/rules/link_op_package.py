"""The action of `qualcomm_libraries`: link_op_package.py PACKAGE TARGET OUTPUT OBJECT..."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from qnnkit import Plugins, QnnError
from qnnkit_qualcomm.packages.libraries import HOST, build_library

if __name__ == "__main__":
    name, target, output, *objects = sys.argv[1:]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        try:
            package = Plugins.installed().op_package(name)
            library = build_library(package, HOST if target == "host" else target, [Path(path) for path in objects])
        except QnnError as error:
            sys.exit(str(error))
        shutil.copyfile(library, output)

"""Brings tools/locks/python.txt in line with pyproject.toml. Needs uv; `--upgrade` also moves the pins forward."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--all-extras", "--quiet"]
    command += [f"--group={group}" for group in pyproject["dependency-groups"] if group != "export"]
    command += ["--universal", "--python-version", pyproject["project"]["requires-python"].removeprefix(">=")]
    command += ["--generate-hashes", "--custom-compile-command=python tools/lock.py"]
    sys.exit(subprocess.call([*command, "--output-file=tools/locks/python.txt", *sys.argv[1:]], cwd=ROOT))

"""`qnnkit run`: run a model on files of inputs."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from qnnkit import files, load
from qnnkit.hookspecs import Command
from qnnkit_cli.terminal import add_json_flag, print_json, print_table


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example:\n  qnnkit run model.onnx --inputs sample.npz --output_dir output"
    parser.add_argument("model", help="an ONNX file or a context binary")
    parser.add_argument("--backend", default="htp", help="cpu, htp or a plugin's name (default: htp)")
    parser.add_argument("--inputs", required=True, metavar="FILE.npz", help="an array for each input, by name")
    parser.add_argument("--output_dir", type=Path, default=Path("output"), help="(default: output)")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    with load(arguments.model, arguments.backend) as model, np.load(files.existing_file(arguments.inputs)) as inputs:
        outputs = model.run(dict(inputs))
    folder = arguments.output_dir / "Result_0"
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, array in outputs.items():
        path = folder / f"{re.sub(r'[^A-Za-z0-9_]+', '_', name)}.raw"
        with files.replacing(path) as file:
            file.write(array.astype("<f4").tobytes())
        rows.append({"name": name, "shape": list(array.shape), "file": path})
    if arguments.json:
        print_json({"results": [{"outputs": rows}]})
    else:
        print_table(["output", "shape", "file"], [list(row.values()) for row in rows])
    return 0


COMMAND = Command("run", "run a model on files of inputs", _add_arguments, _run)

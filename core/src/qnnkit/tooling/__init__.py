"""What commands share: flags, samples, qnn-net-run's files, SQNR, and what is printed.

`import qnnkit` does not load this.
"""

from qnnkit.base.errors import usage_error
from qnnkit.tooling.batch_axes import find_batch_axes
from qnnkit.tooling.clusters import add_scheduler_flag, cluster
from qnnkit.tooling.flags import (
    add_input_flags,
    add_json_flag,
    add_option_flag,
    add_preparation_flags,
    file_format,
    given_inputs,
    given_shapes,
    model_among_inputs,
    named_constants,
    named_shapes,
    positive,
)
from qnnkit.tooling.metrics import sqnr, sqnr_of_energies
from qnnkit.tooling.names import NATIVE_SUFFIX, file_stems, find_name, sanitise
from qnnkit.tooling.progress import Progress
from qnnkit.tooling.results import ResultWriter, read_result
from qnnkit.tooling.samples import Batch, Samples
from qnnkit.tooling.sources import read_input_list, read_inputs, read_samples
from qnnkit.tooling.tensor_files import FileFormat, read_described, real_values
from qnnkit.tooling.terminal import Style, counted, decibels, print_json, print_table, printable, styled, to_json
from qnnkit.tooling.texts import read_text

__all__ = [
    "NATIVE_SUFFIX",
    "Batch",
    "FileFormat",
    "Progress",
    "ResultWriter",
    "Samples",
    "Style",
    "add_input_flags",
    "add_json_flag",
    "add_option_flag",
    "add_preparation_flags",
    "add_scheduler_flag",
    "cluster",
    "counted",
    "decibels",
    "file_format",
    "file_stems",
    "find_batch_axes",
    "find_name",
    "given_inputs",
    "given_shapes",
    "model_among_inputs",
    "named_constants",
    "named_shapes",
    "positive",
    "print_json",
    "print_table",
    "printable",
    "read_described",
    "read_input_list",
    "read_inputs",
    "read_result",
    "read_samples",
    "read_text",
    "real_values",
    "sanitise",
    "sqnr",
    "sqnr_of_energies",
    "styled",
    "to_json",
    "usage_error",
]

"""What commands share: qnn-net-run's input lists, tensor files and result folders, safe writing, and a progress bar.

`import qnnkit` does not load this.
"""

from qnnkit.tooling.batch_axes import find_batch_axes
from qnnkit.tooling.names import NATIVE_SUFFIX, file_stems, find_name, sanitise
from qnnkit.tooling.progress import Progress
from qnnkit.tooling.results import ResultWriter, read_result
from qnnkit.tooling.samples import Batch, Samples, read_input_list, read_inputs
from qnnkit.tooling.tensor_files import FileFormat, read_described, real_values

__all__ = [
    "NATIVE_SUFFIX",
    "Batch",
    "FileFormat",
    "Progress",
    "ResultWriter",
    "Samples",
    "file_stems",
    "find_batch_axes",
    "find_name",
    "read_described",
    "read_input_list",
    "read_inputs",
    "read_result",
    "real_values",
    "sanitise",
]

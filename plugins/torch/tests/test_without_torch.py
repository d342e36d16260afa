"""What happens where torch is not installed, or not needed."""

import subprocess
import sys
import zipfile

import pytest

import qnnkit


def test_loading_the_plugins_does_not_load_torch():
    script = "import sys, qnnkit; qnnkit.Plugins.installed().importers; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_file_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with zipfile.ZipFile(path := tmp_path / "model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
    with pytest.raises(qnnkit.QnnError, match="pip install torch onnxscript"):
        qnnkit.load(path)

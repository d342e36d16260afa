"""Finding plugins, and keeping one's faults from the others."""

import sys
import zipfile
from importlib import metadata
from types import SimpleNamespace

import pytest

import qnnkit
import qnnkit_cpu
from qnnkit import ErrorCode, OpPackage, Plugins, QnnError, hookimpl
from qnnkit.plugin.entry_points import entry_points

GOOD = """
import qnnkit

@qnnkit.hookimpl
def qnnkit_op_packages():
    return [qnnkit.OpPackage("Good")]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs modules as entry points, and gives what a new process would find."""

    def installed(**sources):
        (info := tmp_path / "sample-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[qnnkit]\n" + "".join(f"{name} = sample_{name}\n" for name in sources))
        for name, source in sources.items():
            (tmp_path / f"sample_{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return Plugins.installed.__wrapped__()

    yield installed
    for name in [name for name in sys.modules if name.startswith("sample_")]:
        del sys.modules[name]


@pytest.mark.parametrize("zipped", [False, True])
def test_entry_points_are_those_that_the_standard_library_finds(tmp_path, monkeypatch, zipped):
    projects = {
        "later/My.Plugin-1.dist-info": "[sample]\nshadowed = os",
        "first/my_plugin-2.dist-info": "[other]\na = b\n\n[sample]\n# c = d\n dotted=os.path : join.__name__ [extra]",
        "first/legacy.egg-info": "[sample]\r\nplain = json\r\n[last]\r\ne = f",
    }
    for folder, text in projects.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "entry_points.txt").write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "later")
    monkeypatch.syspath_prepend(tmp_path / "first")
    if zipped:
        with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
            archive.writestr("packed-1.dist-info/METADATA", "Name: packed")
            archive.writestr("packed-1.dist-info/entry_points.txt", "[sample]\npacked = sys")
        monkeypatch.syspath_prepend(tmp_path / "app.zip")
    found = {entry.name: entry.load() for entry in entry_points("sample")}
    assert found == {entry.name: entry.load() for entry in metadata.entry_points(group="sample")}
    assert found["dotted"] == "join" and len(found) == 2 + zipped


def test_the_built_ins_arrive_through_the_hooks():
    plugins = Plugins.installed()
    assert {"cpu", "htp"} <= {driver.name for driver in plugins.backends}
    assert plugins.op_package("ReluFp16").ops
    assert not Plugins().backends


def test_an_app_can_register_modules_itself():
    plugins = Plugins([qnnkit_cpu])
    qnnkit.open_backend("cpu", plugins=plugins).close()
    with pytest.raises(QnnError, match="there is no backend 'htp'"):
        qnnkit.open_backend("htp", plugins=plugins)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import missing_module", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(1)", "SystemExit"),
        (GOOD.replace("qnnkit_op_packages", "qnnkit_op_pakcages"), "qnnkit_op_pakcages"),
        (GOOD.replace("packages()", "packages(extra)"), "extra"),
        (GOOD.replace('"Good"', "1 / 0"), "ZeroDivisionError"),
        (GOOD.replace('"Good"', "__import__('sys').exit()"), "SystemExit"),
        (GOOD.replace("return", ""), "must return a list of OpPackages"),
        (GOOD.replace("qnnkit.OpPackage", ""), "must return a list of OpPackages"),
    ],
)
def test_a_failing_plugin_is_reported_by_name_and_spares_the_others(install, caplog, source, reason):
    plugins = install(bad=source, good=GOOD)
    qnnkit.open_backend("cpu", ["Good", "ReluFp16"], plugins=plugins).close()
    assert reason in plugins.failures["bad"]
    assert "plugin 'bad' failed to load" in caplog.text
    with pytest.raises(QnnError, match="plugin 'bad' failed to load"):
        plugins.op_package("Bad")


def test_two_plugins_that_claim_one_name_are_both_named(install):
    plugins = install(first=GOOD, second=GOOD)
    with pytest.raises(QnnError, match="'first', 'second'") as caught:
        plugins.op_package("Good")
    assert caught.value.code == ErrorCode.BACKEND_ERROR_OP_PACKAGE_DUPLICATE
    assert plugins.op_package("ReluFp16")


def test_a_misspelt_name_gets_a_suggestion():
    plugin = SimpleNamespace(qnnkit_op_packages=hookimpl(lambda: [OpPackage("Fused")]))
    with pytest.raises(QnnError, match="did you mean 'Fused'"):
        Plugins([plugin]).op_package("Fuzed")

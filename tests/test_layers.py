"""The direction of imports between the folders, as docs/architecture.md draws it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dagplan

PACKAGE = Path(dagplan.__file__).parent
# A folder imports only from the rows above its own.
LAYERS = [
    "core",
    "tables",
    "graph series",
    "sweeps evaluation",
    "tasks encoders",
    "policy data",
    "training",
    "oass vpn",
    "prices roads collect problems",
    "streaming",
    "zoo",
    "cli",
]
ROW = {folder: row for row, folders in enumerate(LAYERS) for folder in folders.split()}
FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


def imported_by(folder):
    """(file, module) for every import, those inside functions too."""
    for file in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_module_is_in_a_folder_with_a_place():
    assert sorted(file.name for file in PACKAGE.glob("*.py")) == ["__init__.py", "__main__.py"]
    assert set(FOLDERS) <= set(ROW)


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_point_one_way(folder):
    upward = []
    for file, module in imported_by(folder):
        package, other, *_ = [*module.split("."), None]
        if package == "dagplan" and other in ROW and other != folder and ROW[other] >= ROW[folder]:
            upward.append((file, module))
    assert upward == []


@pytest.mark.parametrize("folder", ["policy", "encoders", "sweeps", "graph", "tasks", "evaluation"])
def test_a_policy_needs_no_lightning(folder):
    assert [pair for pair in imported_by(folder) if pair[1].startswith("lightning")] == []


def test_core_and_tables_import_no_torch():
    files = [file for folder in ("core", "tables") for file in (PACKAGE / folder).glob("[!_]*.py")]
    script = "".join(f"import dagplan.{file.parent.name}.{file.stem}\n" for file in files)
    subprocess.run([sys.executable, "-c", script + "import sys; assert 'torch' not in sys.modules"], check=True)
    assert [pair for folder in ("core", "tables") for pair in imported_by(folder) if "torch" in pair[1]] == []

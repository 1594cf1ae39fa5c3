"""Every notebook runs. `python -m tests.test_notebooks [NOTEBOOK...]` runs them and saves their output."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from tests.support import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def executed(path):
    """Cells tagged `skip-execution` keep the output that they have."""
    notebook = nbformat.read(path, as_version=4)
    # With no folders of kernels to look in, the only kernel is this environment's.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=kernel, timeout=300, record_timing=False, coalesce_streams=True)
    return client.execute(cwd=path.parent, cleanup_kc=True)


def blemishes(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    for output in outputs:
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        if output.get("name") == "stderr" or re.search(r"/(tmp|home|root|Users|work|var)/", text):
            yield text


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path):
    executed(path)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_saved_notebook_has_output_without_warnings_or_paths(path):
    notebook = nbformat.read(path, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells)
    assert not list(blemishes(notebook))


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(executed(path), path)

import io
import os
import subprocess
import tarfile

import pytest

from tests.compatibility.archives import RELEASES
from tests.support import ROOT


@pytest.fixture
def release(tmp_path):
    """Gives the environment in which a process imports the last release of a format."""

    def release(format):
        archive = subprocess.run(["git", "archive", RELEASES[format], "core"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip("needs the project's history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(tmp_path / "release", filter="data")
        return os.environ | {"PYTHONPATH": str(tmp_path / "release" / "core")}

    return release

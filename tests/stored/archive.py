"""What the writers of the small fixtures share. It imports nothing of the package, which may be of any release."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def archived(beside):
    """Yield a new repository with a folder for the suite `qa`, and then pack it as 0.2.0.zip beside that file."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / ".git").mkdir()
        (folder := root / "datasets" / "qa").mkdir(parents=True)
        yield root, folder
        shutil.rmtree(root / ".git")
        shutil.rmtree(root / ".eval-pipeline" / "locks")
        shutil.make_archive(str(Path(beside).with_name("0.2.0")), "zip", root)

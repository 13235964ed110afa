"""Write files so that a failure leaves the earlier ones whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder, whose files move into `folder` once the block has succeeded."""
    # Inside `folder`, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".jaxlin-", dir=folder) as name:
        stage = Path(name)
        yield stage
        try:
            _move(stage, folder)
        except KeyboardInterrupt:
            # Stopping halfway would leave the files of two runs side by side.
            _move(stage, folder)
            raise


def _move(stage: Path, folder: Path) -> None:
    for file in sorted(stage.iterdir()):
        file.replace(folder / file.name)

"""The public data sets that the benchmarks read."""

import csv
import gzip
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.datasets import load_svmlight_file

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
SHIRT = 6


@dataclass(frozen=True)
class Library:
    folder: Path
    cache: Path

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        """What `compute` returned in whichever of this run's processes asked first."""
        path = self.cache / f"{joblib.hash(key)}.pickle"
        if not path.exists():
            joblib.dump(compute(), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
        return joblib.load(path)

    def classes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Float32 rows and their labels. A name that ends in ".t" is a test set."""

        def parse() -> tuple[np.ndarray, np.ndarray]:
            X, labels = self._parse(name)
            return X.astype(np.float32), labels

        return self.remember(f"rows of {name}", parse)

    def binary(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Shirts against the rest for fashion, and else the largest label against the rest."""
        X, labels = self.classes(name)
        positive = SHIRT if name == "fashion" else labels.max()
        return X, np.where(labels == positive, 1, -1).astype(np.float32)

    def optima(self, name: str) -> np.ndarray:
        """Lower bounds on the objectives of the benchmark sweep."""
        return np.array(json.loads((self.folder / "optima.json").read_text())[name]["lower"])

    def _parse(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name.startswith("banking77"):
            with np.load(self.folder / "embeddings/banking77.npz") as arrays:
                part = "_test" if name.endswith(".t") else ""
                return arrays["X" + part], arrays["y" + part]
        if name.startswith("fashion"):
            part = "t10k" if name.endswith(".t") else "train"
            images, labels = (
                np.frombuffer(
                    gzip.decompress((FASHION / file).read_bytes()), np.uint8, offset=header
                )
                for file, header in (
                    (f"{part}-images-idx3-ubyte.gz", 16),
                    (f"{part}-labels-idx1-ubyte.gz", 8),
                )
            )
            return images.reshape(len(labels), -1) / 255, labels
        if name == "colon":
            with gzip.open(self.folder / "tables/colon_alon.csv.gz", "rt") as file:
                table = np.array(list(csv.reader(file))[1:])
            return table[:, :-1].astype(float), table[:, -1] == "t"
        path = self.folder / "libsvm" / name
        X, labels = load_svmlight_file(path if path.exists() else f"{path}.bz2")
        return X.toarray(), labels

"""Saved models: an npz archive of plain arrays with a JSON header. docs/saving.md is its spec."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin.files.atomic import staged
from jaxlin.files.errors import InputError
from jaxlin.files.predictor import Encoding, Predictor

VERSION = 2
# These lists are the format. They must not follow the classes' fields as those change.
BY_LANE = "strength", "objective", "gap", "status", "steps"
OPTIONAL = "dual", "rank", "history"
BY_NUMBER = "shift", "scale", "fill"

DAMAGE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
# What zipfile and NumPy raise when the damage falls in a flag, an offset or a shape.
DEEP_DAMAGE = (RuntimeError, OSError, MemoryError)

Saved = Linear | Fit | Predictor


def save(path: str | os.PathLike[str], model: Saved) -> None:
    """Write a `Linear`, a solver's `Fit` or a `Predictor` to exactly `path`, atomically."""
    linear = model.model if isinstance(model, Fit | Predictor) else model
    if not isinstance(linear, Linear):
        raise TypeError(
            f"model holds a {type(linear).__name__}; call save(path, model) with a Linear, "
            "a Fit of one, or a Predictor. Of a cross-validation, save its `fit`."
        )
    # Each file has the lowest version that can hold it, so that older programs open what they can.
    header: dict[str, Any] = {"format": "jaxlin", "version": 1, "kind": "linear"}
    leaves: dict[str, Any] = {"w": linear.w, "b": linear.b}
    if isinstance(model, Fit):
        header["kind"] = "fit"
        leaves |= {name: getattr(model, name) for name in BY_LANE + OPTIONAL}
        if np.ndim(model.status) == np.ndim(linear.b) - 1:
            header |= {"version": 2, "joint": True}
    elif isinstance(model, Predictor):
        header["kind"] = "predictor"
        header |= {name: getattr(model, name) for name in ("target", "classes", "missing")}
        header |= {key: getattr(model.encoding, key) for key in ("numbers", "dates", "categories")}
        leaves |= {name: getattr(model.encoding, name) for name in BY_NUMBER}
        if model.link is not None:
            header |= {"version": 2, "link": model.link}
    arrays = {name: _portable(leaf) for name, leaf in leaves.items() if leaf is not None}
    _build(header, arrays)  # Write nothing that `load` would refuse.
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist; create it first.")
    with staged(target.parent) as stage, open(stage / target.name, "wb") as file:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(file, allow_pickle=False, header=text, **arrays)
        file.flush()
        os.fsync(file.fileno())


def load(path: str | os.PathLike[str]) -> Saved:
    """What `save` or `jaxlin sweep` wrote. Its leaves are NumPy arrays of the saved types."""
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a whole npz archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != "jaxlin":
                    raise ValueError("its header names another format")
                if header["version"] <= VERSION:
                    return _build(header, dict(archive))
        except DAMAGE + DEEP_DAMAGE as error:
            raise InputError(f"{path} is damaged, or is not a jaxlin model: {error}.") from error
    raise InputError(
        f"{path} has format version {header['version']}, and this jaxlin reads up to version "
        f"{VERSION}. Upgrade jaxlin."
    )


def _portable(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    # The npy format has no bfloat16, and float32 holds it exactly.
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _build(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Saved:
    def shaped(name: str, shape: tuple[int, ...], *, exactly: bool = True) -> Any:
        array = arrays[name]
        leading = array.shape if exactly else array.shape[: len(shape)]
        if leading != shape or array.dtype.kind not in "fiu":
            raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, not numbers {shape}")
        return array

    lanes = arrays["w"].shape[:-1]
    if arrays["w"].ndim == 0:
        raise ValueError("w is a scalar, not (*lanes, d)")
    model = Linear(shaped("w", arrays["w"].shape), shaped("b", lanes))
    if header["kind"] == "linear":
        return model
    if header["kind"] == "fit":
        lanes = lanes[:-1] if header.get("joint") else lanes
        extras = {name: shaped(name, lanes, exactly=False) for name in OPTIONAL if name in arrays}
        return Fit(model, **{name: shaped(name, lanes) for name in BY_LANE}, **extras)
    if header["kind"] != "predictor":
        raise ValueError(f"its kind is {header['kind']!r}")
    numbers, classes = list(header["numbers"]), header["classes"]
    statistics = (shaped(name, (len(numbers),)) for name in BY_NUMBER)
    encoding = Encoding(numbers, list(header["dates"]), dict(header["categories"]), *statistics)
    by_class = (len(classes),) if classes is not None and len(classes) > 2 else ()
    shaped("w", (*by_class, len(encoding.feature_names)))
    link = header.get("link")
    if link is not None and (classes is None or link != ("softmax" if by_class else "logistic")):
        raise ValueError(f"its link, {link!r}, does not suit its classes")
    return Predictor(model, encoding, header["target"], classes, header["missing"], link)

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlin
from jaxlin import Fit, Linear

# Written once by format version 1. Never regenerate them: they stand for users' old files.
VERSION_1 = Path(__file__).parent / "version1"
MODEL = Linear(np.array([[0.1, 2.0]]), np.array([1.7e9 + 0.5]))


def rewrite(path, header=(), **arrays):
    with np.load(path) as archive:
        content = dict(archive) | arrays
    text = json.dumps(json.loads(content["header"].tobytes()) | dict(header))
    np.savez(path, **content | {"header": np.frombuffer(text.encode(), np.uint8)})


def test_a_model_comes_back_exactly_under_the_name_given(tmp_path):
    jaxlin.save(tmp_path / "model", MODEL)
    model = jaxlin.load(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert model.w.dtype == np.float64
    assert (model.w.tolist(), model.b.tolist()) == ([[0.1, 2.0]], [1.7e9 + 0.5])


def test_a_fit_keeps_every_field(tmp_path):
    one = np.ones(1, np.float32)
    fit = Fit(MODEL, one, 2 * one, 0 * one, np.array([0]), np.array([7]), dual=jnp.eye(1, 3))
    jaxlin.save(tmp_path / "fit.npz", fit)
    loaded = jaxlin.load(tmp_path / "fit.npz")
    assert jax.tree.structure(loaded) == jax.tree.structure(fit)
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded, fit))


def test_only_a_joint_fit_needs_version_2(tmp_path):
    def version():
        with np.load(tmp_path / "fit.npz") as archive:
            return json.loads(archive["header"].tobytes())["version"]

    labels = jaxlin.logistic.one_vs_rest(np.arange(3), 3)
    for loss, expected in ("logistic", 1), ("softmax", 2):
        fit = jaxlin.logistic.fit(np.eye(3, 2), labels, [1.0, 2.0], loss=loss)
        jaxlin.save(tmp_path / "fit.npz", fit)
        assert version() == expected
        assert jax.tree.all(jax.tree.map(np.array_equal, jaxlin.load(tmp_path / "fit.npz"), fit))


def test_bfloat16_is_kept_as_float32(tmp_path):
    jaxlin.save(tmp_path / "m.npz", Linear(np.array([1.5], jnp.bfloat16), 0.0))
    assert jaxlin.load(tmp_path / "m.npz").w.tolist() == [1.5]


def test_version_1_files_open():
    assert jaxlin.load(VERSION_1 / "linear.npz")(np.array([1.0, 1.0])) == 3.5
    fit = jaxlin.load(VERSION_1 / "fit.npz")
    assert fit.converged
    assert fit.support.tolist() == [False, True, True, False]
    # The score is (size - 10) / 2, less 1 for blue and plus 1 for red. An empty size is 10.
    columns = {"colour": ["red", "blue", "green", "RED"], "size": [9, 11, 11, np.nan]}
    predictor = jaxlin.load(VERSION_1 / "predictor.npz")
    with pytest.warns(UserWarning, match="never saw.*'green'"):
        assert predictor.predict(columns).tolist() == ["yes", "no", "yes", "yes"]
    with pytest.raises(ValueError, match="--model logistic"):
        predictor.probabilities({"size": [1], "colour": ["red"]})
    with pytest.raises(ValueError, match="lacks 'colour'"):
        predictor.predict({"size": [1]})


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    jaxlin.save(tmp_path / "m.npz", MODEL)
    rewrite(tmp_path / "m.npz", {"version": 3, "kind": "unheard of"})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        jaxlin.load(tmp_path / "m.npz")


@pytest.mark.parametrize("arrays", [{"b": np.zeros(3)}, {"w": np.array([[{}, {}]])}])
def test_wrong_shapes_and_pickles_are_refused(tmp_path, arrays):
    jaxlin.save(tmp_path / "m.npz", MODEL)
    rewrite(tmp_path / "m.npz", **arrays)
    with pytest.raises(ValueError, match="damaged"):
        jaxlin.load(tmp_path / "m.npz")


def test_damage_anywhere_is_reported_or_harmless(tmp_path):
    path = tmp_path / "m.npz"
    jaxlin.save(path, MODEL)
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        for content in (flipped, whole[:place]):
            path.write_bytes(content)
            try:
                model = jaxlin.load(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:
                assert (model.w.tolist(), model.b.tolist()) == (MODEL.w.tolist(), MODEL.b.tolist())


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise OSError("disk full")

    jaxlin.save(tmp_path / "m.npz", MODEL)
    before = (tmp_path / "m.npz").read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        jaxlin.save(tmp_path / "m.npz", MODEL)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_swapped_arguments_get_the_right_order():
    with pytest.raises(TypeError, match=r"save\(path, model\)"):
        jaxlin.save(MODEL, "m.npz")


def test_importing_needs_no_extra():
    code = (
        "import sys, jaxlin.cli.main; print("
        "{'duckdb', 'pandas', 'matplotlib', 'sklearn'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

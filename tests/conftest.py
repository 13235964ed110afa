import gc
import os

# Each worker has one core, and a BLAS thread that waits for another spins.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
pytest.register_assert_rewrite("references")


def pytest_configure(config):
    """Share compiled programs among workers, subprocesses and runs; `--cache-clear` drops them.

    An entry's key covers the whole program and JAX's version, so none can be stale.
    """
    if not hasattr(config, "cache"):
        return
    settings = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("jax")),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run the test in each float type. NumPy's float64 becomes float32 with 64-bit mode off."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Each compiled program holds hundreds of memory maps, and Linux allows a process 65,530."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(params=["plain", "jit"])
def variant(request):
    """Wrap a function to run both ways: at once on NumPy, and compiled."""
    return jax.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def strict():
    with jax.numpy_dtype_promotion("strict"):
        yield

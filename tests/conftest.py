import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
pytest.register_assert_rewrite("references")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run the test in each float type. NumPy's float64 becomes float32 with 64-bit mode off."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param

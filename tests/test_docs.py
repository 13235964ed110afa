import re
import runpy
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.M | re.S)


@pytest.fixture(autouse=True)
def as_a_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_examples_run(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    exec("\n".join(CODE.findall(text)), {"__name__": "example"})


@pytest.mark.parametrize(
    ("name", "pattern", "least"),
    [
        ("few_shot", r"a gain of (-?[\d.]+)%", 1),
        ("tune_penalties", r"falls by (-?\d+)", 1),
        ("influence", r"matter: (-?\d\.\d+)", 0.95),
    ],
)
def test_example_scripts_show_what_they_claim(name, pattern, least, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "scripts" / f"{name}.py"), run_name="__main__")
    assert float(re.search(pattern, capsys.readouterr().out)[1]) >= least
    assert Path(f"results/{name}.png").stat().st_size > 0


def test_the_walkthrough_checks_out(capsys):
    runpy.run_path(str(ROOT / "scripts" / "walkthrough.py"), run_name="__main__")
    assert "4.92" in capsys.readouterr().out

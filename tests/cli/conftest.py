import pytest

from jaxlin.cli.main import main


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        code, printed = main([str(argument) for argument in arguments]), capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run

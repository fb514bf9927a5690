"""The demo, from a wheel and from a git URL, where the checkout cannot be imported."""

import os
import shutil
import site
import subprocess
import sys

import pytest

from servers import REPOSITORY


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_needs_no_checkout_no_files_and_no_download(way, tmp_path):
    source, python, offline = (
        tmp_path / "source",
        tmp_path / "env/bin/python",
        ["--no-index", "--no-build-isolation"],
    )
    for name in ("models", "tuner"):
        shutil.copytree(REPOSITORY / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    # It borrows the dependencies. A plain path does not run the checkout's own .pth file.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    if way == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", *offline, "-w", tmp_path, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        for words in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m all"):
            run("git", *words.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", *offline, package)
    shutil.rmtree(source)
    (work := tmp_path / "work").mkdir()
    elsewhere = {"cwd": work, "env": {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}}
    assert run(python, "-c", "import shiftune; print(shiftune.__file__)", **elsewhere).startswith(
        str(tmp_path)
    )
    assert "Winner:   trial " in run(python.with_name("shiftune"), "demo", "--trials", "2", **elsewhere)
    run(python.with_name("shiftune"), "report", "demo", **elsewhere)
    assert "Plotly.react" in (work / "report.html").read_text()

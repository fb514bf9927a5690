"""The demo, from a wheel and from a git URL, where the checkout cannot be imported."""

import os
import shutil
import site
import subprocess
import sys

from servers import REPOSITORY


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(source, folder, way):
    """Return a new environment's Python, and the files that installing shiftune has put there."""
    python, offline = folder / "bin/python", ["--no-deps", "--no-index", "--no-build-isolation"]
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    packages = next(folder.glob("lib/*/site-packages"))
    # It borrows the dependencies. A plain path does not run the checkout's own .pth file.
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    package = f"git+{source.as_uri()}"
    if way == "wheel":
        run(python, "-m", "pip", "wheel", *offline, "-w", folder, source)
        package = next(folder.glob("*.whl"))
    run(python, "-m", "pip", "install", "--ignore-installed", "--no-compile", *offline, package)
    files = (
        x for name in ("shiftune", "shiftune_models") for x in (packages / name).rglob("*") if x.is_file()
    )
    return python, {file.relative_to(packages): file.read_bytes() for file in files}


def test_the_demo_needs_no_checkout_no_files_and_no_download(tmp_path):
    source, work = tmp_path / "source", tmp_path / "work"
    for name in ("models", "tuner"):
        shutil.copytree(REPOSITORY / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m all"):
        run("git", *words.split(), cwd=source)
    (python, files), (other_python, other_files) = (
        install(source, tmp_path / x, x) for x in ("wheel", "git")
    )
    assert files == other_files  # so one demo shows that both work
    shutil.rmtree(source)
    work.mkdir()
    elsewhere = {"cwd": work, "env": {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}}
    for each in (python, other_python):
        place = run(each, "-c", "import shiftune; print(shiftune.__file__)", **elsewhere)
        assert place.startswith(str(each.parents[1]))
    assert "Winner:   trial " in run(python.with_name("shiftune"), "demo", "--trials", "2", **elsewhere)
    run(other_python.with_name("shiftune"), "report", "demo", **elsewhere)
    assert "Plotly.react" in (work / "report.html").read_text()

"""The archive's `__main__`: unpack into a temporary directory, and run a benchmark from there.

That is `benchmarks.papers` if the first argument is `papers`, and otherwise `benchmarks.gpu`. This
file uses only the standard library, installs nothing on the host, and passes its arguments on.
"""

import os
import signal
import subprocess
import sys
import tempfile
import tomllib
from importlib import util
from pathlib import Path
from zipfile import ZipFile


def check_host(directory):
    """Exit with a message if the interpreter or a missing package rules out every part."""
    required_version = (directory / "python-version").read_text()
    actual_version = "{}.{}".format(*sys.version_info)
    if actual_version != required_version:
        sys.exit(
            f"error: this archive has wheels for Python {required_version}, not {actual_version}; "
            f"run it with python{required_version}, or build it with HOST_PYTHON={actual_version}"
        )
    lines = (directory / "source/benchmarks/gpu_kit/host.txt").read_text().splitlines()
    names = [line.partition("==")[0] for line in lines if not line.startswith("#")]
    if missing_names := [name for name in names if not util.find_spec(name)]:
        sys.exit(f"error: {sys.executable} lacks packages; pip install {' '.join(missing_names)}")


def build_import_path(directory):
    """Unpack the wheels, and return a PYTHONPATH with the source roots and those packages."""
    for path in directory.glob("wheels/*.whl"):
        with ZipFile(path) as wheel:
            wheel.extractall(directory / "site")
    source = directory / "source"
    project = tomllib.loads((source / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    paths = [source, *((source / package).parent for package in packages), directory / "site"]
    return os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))


def main():
    with tempfile.TemporaryDirectory(prefix="pointmix-gpu-kit-") as name:
        directory = Path(name)
        with ZipFile(sys.argv[0]) as archive:
            archive.extractall(directory)
        check_host(directory)
        environment = os.environ | {"PYTHONPATH": build_import_path(directory)}
        data_arguments = [f"--data={path}" for path in directory.glob("data/*")]
        module, arguments = "benchmarks.gpu", sys.argv[1:]
        if arguments[:1] == ["papers"]:
            module, arguments = "benchmarks.papers", arguments[1:]
        command = [sys.executable, "-P", "-m", module, *data_arguments, *arguments]
        with subprocess.Popen(command, env=environment) as process:
            for number in (signal.SIGINT, signal.SIGTERM):  # it stops its current part first
                signal.signal(number, lambda *_: process.terminate())
        return process.returncode


if __name__ == "__main__":
    sys.exit(main())

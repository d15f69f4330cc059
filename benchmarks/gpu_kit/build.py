"""Write the GPU kit, a Python zip application: `python -m benchmarks.gpu_kit.build`."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

KIT_DIRECTORY = Path(__file__).parent
ROOT = KIT_DIRECTORY.parent.parent
MAX_ARCHIVE_BYTES = 40_000_000

_SOURCE_PATHS = "pyproject.toml LICENSE proto runtime export server client cli benchmarks tests"
# pip matches platform tags exactly. These cover glibc 2.28 and later.
_PLATFORM_TAGS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014")


def copy_source(output_directory):
    """Copy the working tree's version of the files that git tracks, and nothing else."""
    command = ["git", "ls-files", "-z", *_SOURCE_PATHS.split()]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0")[:-1]:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, output_directory / name)


def download_wheels(output_directory, python_version):
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", f"--python-version={python_version}"]
    command += [f"--platform={tag}_x86_64" for tag in _PLATFORM_TAGS]
    command += ["-r", KIT_DIRECTORY / "wheels.txt", "-c", ROOT / "constraints.txt"]
    subprocess.run([*command, "--dest", output_directory], check=True)


def check_size(size_bytes):
    if size_bytes >= MAX_ARCHIVE_BYTES:
        sys.exit(
            f"error: the archive would have at least {size_bytes / 1e6:.1f} MB, and must stay "
            f"under {MAX_ARCHIVE_BYTES / 1e6:.0f} MB; choose a smaller data file, or copy the "
            "dataset separately and pass --data to the archive"
        )


def write_archive(output_path, python_version, data_path):
    with tempfile.TemporaryDirectory() as name:
        contents, temporary_path = Path(name, "contents"), Path(name, output_path.name)
        copy_source(contents / "source")
        download_wheels(contents / "wheels", python_version)
        shutil.copyfile(KIT_DIRECTORY / "bootstrap.py", contents / "__main__.py")
        (contents / "python-version").write_text(python_version)
        if data_path:
            (contents / "data").mkdir()
            shutil.copyfile(data_path, contents / "data" / data_path.name)
        zipapp.create_archive(contents, temporary_path, compressed=True)
        check_size(temporary_path.stat().st_size)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(temporary_path, output_path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a dataset in one file, to include")
    parser.add_argument("--python-version", default="3.12", help="the host's; default: 3.12")
    parser.add_argument("--out", type=Path, default=Path("dist/pointmix-gpu-kit.pyz"))
    arguments = parser.parse_args()
    if arguments.data:
        if not arguments.data.is_file():
            parser.error(f"{arguments.data} is not a file; pass one npz or HDF5 file")
        check_size(arguments.data.stat().st_size)
    write_archive(arguments.out, arguments.python_version, arguments.data)
    print(f"wrote {arguments.out}, {arguments.out.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

"""Tests that check the manual's links and run its code blocks as written.

A block is skipped if a `<!-- not run: REASON -->` comment precedes it. The shell blocks of a page
share a working directory with small fixtures for the files that they name. They run in a separate
network namespace, where the default port is free and no other host is reachable.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from pointmix_runtime.bundle import STARTER_DIRECTORY
from pointmix_runtime.shapes import generate_shapes
from tests.support import ROOT, require_network_namespaces, run_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The groups are the skip comment, the language or Sphinx directive, and the code.
CODE_BLOCK_PATTERN = re.compile(
    r"(<!-- not run[^>]+-->\n)?^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL
)
# The groups are the path and the anchor. Either can be empty.
LINK_PATTERN = re.compile(r"\]\(([^)#]*)#?([^)]*)\)")

# Option overrides that shorten training and load tests to seconds.
SHORT_RUN_ENVIRONMENT = {
    "POINTMIX_FIT_EPOCHS": "6",
    "POINTMIX_FIT_POINTS": "128",
    "POINTMIX_EVALUATE_EPOCHS": "1",
    "POINTMIX_EVALUATE_SEEDS": "1",
    "POINTMIX_EVALUATE_POINTS": "128",
    "POINTMIX_LOADTEST_SECONDS": "0.3",
}
# Makes `pointmix serve` stop the previous server, and return once the new one is ready.
SHELL_PREAMBLE = """
set -e
ip link set lo up
stop_server() {
  if [ -n "$server_pid" ]; then kill "$server_pid"; wait "$server_pid" || true; server_pid=; fi
}
trap stop_server EXIT
pointmix() {
  if [ "$1" != serve ]; then command pointmix "$@"; return; fi
  stop_server
  exec 3< <(exec pointmix "$@")
  server_pid=$!
  read -r line <&3
  [[ $line == "listening on "* ]]
}
"""


def read_runnable_blocks(page, language):
    return [
        code
        for skip_comment, block_language, code in CODE_BLOCK_PATTERN.findall(page.read_text())
        if block_language == language and not skip_comment
    ]


def parametrize_pages(language):
    """Return a mark that runs a test for each page with runnable blocks in `language`."""
    pages = [page for page in PAGES if read_runnable_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_declare_language(page):
    assert all(language for _, language, _ in CODE_BLOCK_PATTERN.findall(page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = CODE_BLOCK_PATTERN.sub("", page.read_text())
    for path, anchor in LINK_PATTERN.findall(prose):
        target_path = page.parent / path if path else page
        assert target_path.exists(), path
        if anchor:
            assert anchor in read_heading_anchors(target_path)


@pytest.mark.slow
@parametrize_pages("python")
def test_python_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(read_runnable_blocks(page, "python")))
    run_command(sys.executable, "page.py", cwd=tmp_path)


@pytest.fixture
def working_directory(tmp_path):
    """A directory with small versions of the datasets and the bundle that the manual names."""
    for seed, split in enumerate(["train", "test"]):
        points, labels = generate_shapes(240, 256, seed=seed)
        np.savez(tmp_path / f"{split}.npz", points=points[labels < 4], labels=labels[labels < 4])
    for cloud_index in np.flatnonzero(labels < 2):
        class_directory = tmp_path / f"ModelNet40/{labels[cloud_index]}/train"
        class_directory.mkdir(parents=True, exist_ok=True)
        np.savetxt(class_directory / f"{cloud_index}.xyz", points[cloud_index])
    np.savetxt(tmp_path / "scan.csv", points[0], delimiter=",", header="x,y,z", comments="")
    survey_lines = [f"{index} {y} {x} {z} TREE\n" for index, (x, y, z) in enumerate(points[0])]
    (tmp_path / "survey.txt").write_text("".join(survey_lines))
    shutil.copytree(STARTER_DIRECTORY, tmp_path / "my-bundle")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


@pytest.mark.slow
@parametrize_pages("sh")
def test_shell_blocks_run(page, working_directory):
    require_network_namespaces()
    script = "\n".join(read_runnable_blocks(page, "sh"))
    for bundle_directory in re.findall(r"pointmix fit .*--out (\S+)", script):
        shutil.rmtree(working_directory / bundle_directory, ignore_errors=True)
    script = re.sub(r"^(pointmix serve.*?) &", r"\1", script, flags=re.MULTILINE)
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | SHORT_RUN_ENVIRONMENT | {"PATH": search_path}
    command = ["unshare", "-n", "bash", "-c", SHELL_PREAMBLE + script]
    run_command(*command, cwd=working_directory, env=environment)

"""The suite's own rule for tests that use ../shared/reference."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("directory", "expected_summary"),
    [("unrelated", "2 skipped"), ("shared", "1 skipped, 1 error"), ("shared/reference", "1 failed, 1 skipped")],
)
def test_reference_test_may_skip_only_without_shared_directory(tmp_path, directory, expected_summary):
    (tmp_path / directory).mkdir(parents=True)
    tests = tmp_path / "repository" / "tests"
    tests.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), tests)
    source = "import pytest\ndef test_reference(reference): pytest.skip()\ndef test_other(): pytest.skip()"
    (tests / "test_skips.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "--quiet", "--disable-plugin-autoload"]
    result = subprocess.run(command, cwd=tests, capture_output=True, text=True)
    assert expected_summary in result.stdout

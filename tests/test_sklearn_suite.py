"""scikit-learn's own SVM tests, unchanged. They replace sklearn.svm, so they get a process."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
MODULES = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]


def test_the_failures_are_exactly_the_documented_ones(tmp_path):
    results = tmp_path / "results.xml"
    options = ["-q", "-p", "tests.sklearn_suite_plugin", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, f"--junitxml={results}"]
    run = subprocess.run(
        [*command, "--pyargs", *MODULES], cwd=ROOT, capture_output=True, text=True, timeout=900
    )
    tests = list(ElementTree.parse(results).iter("testcase"))
    not_passed = {
        test.get("name")
        for test in tests
        if any(child.tag in ("failure", "error", "skipped") for child in test)
    }
    page = (ROOT / "docs" / "differences.md").read_text(encoding="utf-8")
    assert not_passed == set(re.findall(r"^\| `(test_\S+)` \|", page, re.MULTILINE)), run.stdout
    assert len(tests) == 282
    assert len(tests) - len(not_passed) >= 271

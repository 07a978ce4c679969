"""Runs pytest in a child process, and reads its outcome from the exit status and the JUnit report."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import pytest

MAX_OUTPUT_LENGTH = 24_000


@dataclass(frozen=True)
class CaseResult:
    name: str
    outcome: str
    """One of `passed`, `failed`, `skipped` and `xfailed`. An error in a fixture is `failed`."""
    message: str = ""


@dataclass(frozen=True)
class PytestResult:
    exit_status: int
    """The negated signal number, if a signal ended the process."""
    cases: list[CaseResult]
    """Empty if the process ended before it wrote its report."""
    output: str

    def require_success(self):
        """Fail the calling test unless the child exited with 0 and reported at least one test and no failure."""
        outcomes = {case.outcome for case in self.cases}
        if self.exit_status != 0 or not outcomes or "failed" in outcomes:
            summary = f"the child pytest exited with status {self.exit_status} and reported {len(self.cases)} tests"
            pytest.fail(f"{summary}:\n{self.output[-MAX_OUTPUT_LENGTH:]}", pytrace=False)


def run_pytest(arguments, *, directory, environment, command_prefix=()):
    """Run pytest with `arguments` in `directory`, under the wrapper command `command_prefix`."""
    with TemporaryDirectory() as scratch_directory:
        report_path = Path(scratch_directory, "report.xml")
        output_path = Path(scratch_directory, "output.txt")
        # The cache stays off so that the child does not overwrite the parent's list of failed tests.
        options = ["-q", "-p", "no:cacheprovider", f"--junit-xml={report_path}"]
        command = [*command_prefix, sys.executable, "-m", "pytest", *options, *arguments]
        # A pipe would stay open, and block this call, for as long as any process that a crashed child left behind.
        with output_path.open("wb") as output:
            process = subprocess.run(command, cwd=directory, env=environment, stdout=output, stderr=subprocess.STDOUT)
        return PytestResult(process.returncode, _read_report(report_path), output_path.read_text(errors="replace"))


def _read_report(path):
    try:
        report = ElementTree.parse(path)
    except FileNotFoundError, ElementTree.ParseError:
        return []
    return [_parse_case(element) for element in report.iter("testcase")]


def _parse_case(element):
    name = element.get("name")
    for tag in ("failure", "error"):
        if (failure := element.find(tag)) is not None:
            return CaseResult(name, "failed", failure.get("message"))
    if (skip := element.find("skipped")) is not None:
        outcome = "xfailed" if skip.get("type") == "pytest.xfail" else "skipped"
        return CaseResult(name, outcome, skip.get("message"))
    return CaseResult(name, "passed")

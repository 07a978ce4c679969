"""The pytest plugin behind the `isolated` marker.

A marked test runs in a child pytest, in a new network namespace that has only loopback, so no packet can leave the
machine. The test passes or skips only if the child exits with 0 and its report says so. Anything else is a failure.
"""

import functools
import os
import shutil
import socket
import subprocess

import pytest

from support.child_pytest import run_pytest

# Set in the child, which runs its test directly.
CHILD_VARIABLE = "TEST_IS_ISOLATED"
ENABLE_LOOPBACK_COMMAND = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def has_only_loopback():
    return {name for _, name in socket.if_nameindex()} <= {"lo"}


def build_unshare_command():
    user_options = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *user_options]


@functools.cache
def can_create_namespace():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*build_unshare_command(), "true"], capture_output=True).returncode == 0


def run_isolated_test(node_id, root_directory):
    """Run one test in a new network namespace. Return if it passed, and raise its outcome otherwise."""
    if not can_create_namespace():
        pytest.skip("network namespaces are unavailable")
    result = run_pytest(
        [node_id],
        directory=root_directory,
        environment=os.environ | {CHILD_VARIABLE: "1", "HF_HUB_OFFLINE": "1"},
        command_prefix=[*build_unshare_command(), *ENABLE_LOOPBACK_COMMAND],
    )
    result.require_success()
    (case,) = result.cases
    if case.outcome == "skipped":
        pytest.skip(case.message)
    if case.outcome == "xfailed":
        pytest.xfail(case.message)


class IsolatedItem(pytest.Item):
    """Replaces a marked test in the parent, so that the test's fixtures are set up only in the child."""

    def __init__(self, *, original, **options):
        super().__init__(**options)
        self._original = original
        self.own_markers.extend(original.iter_markers("timeout"))

    def runtest(self):
        run_isolated_test(self.nodeid, self.config.rootpath)

    def reportinfo(self):
        return self._original.reportinfo()


def needs_child_process(item):
    if not item.get_closest_marker("isolated") or CHILD_VARIABLE in os.environ:
        return False
    # A container with no network may forbid new namespaces, but is isolated already.
    return can_create_namespace() or not has_only_loopback()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    result = yield  # Selection by `-m` and `-k` needs the original items.
    for index, item in enumerate(items):
        if needs_child_process(item):
            items[index] = IsolatedItem.from_parent(item.parent, name=item.name, original=item)
    return result

"""Run rdma-core's own vendor-neutral Python tests, as Debian ships them.

    run.py [--dev NAME] [--gid INDEX] [--netdev IFNAME] [--only REGEX]

Each test runs in a child of its own, under a time limit. Prints one tab-separated line per
test (name, outcome, reason), then the totals; exits 1 if any test failed. --netdev names the
device's interface where sysfs does not, as with kernel rxe: without it the rdma_cm tests skip.
"""

import argparse
import collections
import contextlib
import gzip
import importlib
import os
import re
import signal
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
VENDOR_TESTS = ("test_mlx5", "test_efa", "test_cuda")
SECONDS_PER_TEST = 60


def unpack(into: Path) -> None:
    into.mkdir()
    for source in SHIPPED.glob("*.py*"):
        if not source.name.startswith(VENDOR_TESTS):
            text = source.read_bytes()
            if source.suffix == ".gz":
                text = gzip.decompress(text)
            (into / source.name.removesuffix(".gz")).write_bytes(text)


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def load_tests(root: Path, netdev: str | None) -> dict[str, unittest.TestCase]:
    unpack(root / "tests")
    sys.path[:0] = [str(root), str(root / "tests")]
    importlib.import_module("args_parser").parser.parse_args()
    tests = importlib.import_module("tests")
    if netdev:
        tests.base.RDMATestCase._get_ip_mac = lambda case, *port: case.args.append(
            [*port, *case.get_ip_mac_address(netdev)]
        )
    load = unittest.defaultTestLoader.loadTestsFromModule
    return {test.id(): test for module in tests.__test_modules__ for test in flatten(load(module))}


def judge(test: unittest.TestCase) -> str:
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, traceback in result.errors + result.failures:
        print(test.id(), traceback, file=sys.stderr, flush=True)
        return f"fail\t{traceback.strip().splitlines()[-1]}"
    for _, reason in result.skipped:
        return f"skip\t{' '.join(reason.split())}"
    return "pass\t"


def judge_in_child(test: unittest.TestCase) -> str:
    with tempfile.TemporaryFile("w+") as verdict:
        pid = os.fork()
        if pid == 0:
            os.setpgid(0, 0)
            signal.alarm(SECONDS_PER_TEST)
            print(judge(test), end="", file=verdict, flush=True)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        if status == -signal.SIGALRM:
            return f"fail\ttimed out after {SECONDS_PER_TEST} s"
        verdict.seek(0)
        return verdict.read() if status == 0 else f"fail\texit status {status}"


def main() -> int:
    options = argparse.ArgumentParser(usage=__doc__)
    options.add_argument("--netdev")
    options.add_argument("--only", default="")
    own, sys.argv[1:] = options.parse_known_args()
    if not SHIPPED.is_dir():
        sys.exit(f"{SHIPPED} is missing: install python3-pyverbs, with its documentation")
    totals: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as root:
        for name, test in load_tests(Path(root), own.netdev).items():
            if re.search(own.only, name):
                line = judge_in_child(test)
                totals[line.split("\t")[0]] += 1
                print(f"{name}\t{line}", flush=True)
    print(f"{totals['pass']} passed, {totals['fail']} failed, {totals['skip']} skipped")
    return 1 if totals["fail"] or not totals["pass"] else 0


if __name__ == "__main__":
    sys.exit(main())

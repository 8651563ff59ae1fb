"""Django's own tests, from the source distribution that DJANGO_SOURCE names."""

import json
import os
import subprocess
import sys
from pathlib import Path

import django
from processes import PATIENCE, Redis

HERE = Path(__file__).parent


def test_djangos_own_tests_pass(tmp_path, threads):
    tests = f"django-{django.__version__}/tests"
    wanted = f"{tests}/cache", f"{tests}/sessions_tests"
    subprocess.run(["tar", "xzf", os.environ["DJANGO_SOURCE"], "-C", tmp_path, *wanted], check=True)

    def run(options):
        options |= {"wait_timeout": PATIENCE, "breaker_timeout": PATIENCE}
        with Redis() as server:
            arguments = tmp_path / tests, server.url, json.dumps(options)
            return subprocess.run(
                [sys.executable, HERE / "upstream.py", *arguments],
                env=os.environ | {"PYTHONPATH": str(HERE.parent / "src")},
                capture_output=True,
                text=True,
            )

    for result in threads.map(run, [{}, {"local_bytes": 1 << 20}]):
        assert result.returncode == 0, result.stderr
        print(*(line for line in result.stderr.splitlines() if line.startswith(("Ran", "OK"))))

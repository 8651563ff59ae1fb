"""The helpers of version 0.1, which users have copied into their own code."""

import importlib.util
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[3] / "tests/fixtures/helpers-v1"
SHA256 = {
    "cacheguard.py": "090ae48fac030af6eda35aea7336dff32950e3f753ed1f104ab697e3632d840d",
    "cacheguard_asyncio.py": "fc85a8097027fabff411af87fe73e97ce4eefbfb8cfcb0e0cbaf49ad97f1610b",
    "cacheguard.lua": "9f8fdcce621ed8eaffc1b47dd594cbb06137876142de7965534d9e025da60797",
}


def load(name):
    """Imports one under another name, so that it stands beside today's."""
    spec = importlib.util.spec_from_file_location(f"released_{name}", FOLDER / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

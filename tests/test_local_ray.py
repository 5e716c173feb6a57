import ipaddress
import re
import shutil
import subprocess
import sys

import pytest

SCENARIO = """
import dataclasses
from harness.scenarios.declarations import Lightning, Linear

class Short(Linear):
    epochs = 1

for cold in (False, True):
    dataclasses.replace(Short().training, cold=cold).run()
dataclasses.replace(Lightning().training, steps=1).run()
"""
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def can_watch():
    if not all(map(shutil.which, ("strace", "unshare", "ip"))):
        return False
    return subprocess.run([*ISOLATED, "strace", "true"], capture_output=True).returncode == 0


def test_ray_and_lightning_try_no_outside_address(tmp_path, monkeypatch):
    monkeypatch.delenv("RES_OPTIONS")
    if not can_watch():
        pytest.skip("needs strace, iproute2 and the right to make a network namespace")
    log = tmp_path / "calls"
    watch = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        log,
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
    ]
    script = [sys.executable, "-c", SCENARIO]
    subprocess.run([*ISOLATED, *watch, *script], check=True)
    calls = log.read_text(errors="replace")
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    addresses = {ipaddress.ip_address(each.removeprefix("::ffff:")) for each in found}
    assert addresses
    assert [each for each in addresses if not each.is_loopback] == []
    assert "htons(53)" not in calls

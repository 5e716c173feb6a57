import ipaddress
import os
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
    assert dataclasses.replace(Short().training, cold=cold).run().trace.unseen == []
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


def test_ray_and_lightning_try_no_outside_address(tmp_path, monkeypatch, one_hash_seed):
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


SLOW_AGENTS = """
import pathlib, sys, time

if any(word.endswith(("dashboard/agent.py", "agent/main.py")) for word in sys.orig_argv[:3]):
    with pathlib.Path(__file__).with_name("delayed").open("a") as delayed:
        delayed.write("agent\\n")
    time.sleep(32)  # stock Ray gives up on one after 15 seconds, and on a request to it after 30
"""
TASK_THAT_NEEDS_AN_AGENT = """
import os, ray
from harness.scenarios.local_ray import local_ray

with local_ray(cpus=1):
    task = ray.remote(runtime_env={"env_vars": {"WORD": "arrived"}})(lambda: os.environ["WORD"])
    print(ray.get(task.remote()))
"""


def test_ray_starts_although_its_agents_are_slow_to(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SLOW_AGENTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    # As within a job of another cluster, whose files this Ray does not have.
    job = '{"runtime_env": {"working_dir": "gcs://_ray_pkg_0123456789abcdef.zip"}}'
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", job)
    script = [sys.executable, "-c", TASK_THAT_NEEDS_AN_AGENT]
    assert "arrived" in subprocess.check_output(script, text=True)
    assert (tmp_path / "delayed").read_text().split() == ["agent", "agent"]

"""A real Ray cluster on loopback, whose second node shares no temporary folder with the first.

That node has a /tmp and a process table of its own, as another machine would. Run as a script,
this file is one node, until its input is closed.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

_APART = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Puts the first argument over /tmp. Python may be installed there, and has to stay in sight.
_WITH_OWN_TMP = """
tmp=$1; shift
for kept in "$1" "$2"; do
    case $kept in /tmp/*) mkdir -p "$tmp${kept#/tmp}"; mount --rbind "$kept" "$tmp${kept#/tmp}"; esac
done
[ ! -f "$tmp/cpuinfo" ] || mount --bind "$tmp/cpuinfo" /proc/cpuinfo
mount --rbind "$tmp" /tmp; shift 2; cd /; exec "$@"
"""
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo",
    "RES_OPTIONS": "attempts:0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    # Or its workers would starve beside other tests.
    "RAY_worker_niceness": "0",
}


def can_set_apart():
    is_possible = shutil.which("unshare") and sys.platform == "linux"
    return is_possible and not subprocess.run([*_APART, "true"], capture_output=True).returncode


class TwoNodes:
    """Each has one CPU. The far one also offers a GPU, which to Ray is only a number."""

    def __init__(self):
        # Not pytest's folder, which is too long for Ray's sockets and may lie outside /tmp.
        self.folder = Path(tempfile.mkdtemp(prefix="nodes-", dir="/tmp"))
        #: What a driver needs.
        self.environment = _ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex()}
        self._nodes = {}

    def start(self):
        self.address = self._start("near", [], {"temp_dir": str(self.folder / "ray")})
        self.start_far()

    def start_far(self, processor=None):
        self.far_tmp = Path(tempfile.mkdtemp(dir=self.folder))
        if processor:
            lines = Path("/proc/cpuinfo").read_text()
            (self.far_tmp / "cpuinfo").write_text(f"model name : {processor}\n{lines}")
        prefix = [*_APART, "sh", "-ec", _WITH_OWN_TMP, "-", self.far_tmp, sys.prefix]
        options = {"gcs_address": self.address, "temp_dir": "/tmp/ray", "num_gpus": 1}
        self._start("far", [*prefix, sys.base_prefix], options)

    def kill(self, name):
        """As a power cut would: no process of it sees another die."""
        node = self._nodes.pop(name)
        processes = psutil.Process(node.pid).children(recursive=True)
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                try:
                    act(process)
                except psutil.NoSuchProcess:
                    continue
        node.kill()
        node.communicate()

    def has(self, name):
        return name in self._nodes

    def close(self):
        for name in reversed(list(self._nodes)):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, name, prefix, options):
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "NODE": name}
        node = self._nodes[name] = subprocess.Popen(
            [*prefix, sys.executable, "-c", Path(__file__).read_text(), json.dumps(options)],
            env=environment | self.environment,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        address = node.stdout.readline().strip()
        assert address, f"the {name} node did not start"
        return address


def _serve(options):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # As a shell does for a command with `&`.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # It would ask the cloud providers' metadata addresses where it runs, and post a report.
    Node.start_api_server = lambda *args, **kwargs: None
    defaults = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200 << 20, "no_monitor": True}
    parameters = RayParams(node_ip_address="127.0.0.1", **defaults | options)
    node = Node(parameters, head="gcs_address" not in options)
    print(node.gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))

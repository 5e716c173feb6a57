"""The environment variables that the Ray scenarios run with."""

import sys

_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"

_ON_THIS_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite the name, Linux obeys it too
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    # torch's rendezvous asks DNS for the name of ::ffff:127.0.0.1; this makes glibc send nothing.
    "RES_OPTIONS": "attempts:0",
}
_PRIVATE_RAY = {
    # Every process and thread that the script does not need competes with those it does.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    # Other programs that fill the machine's memory must not cause a restart.
    "RAY_memory_monitor_refresh_ms": "0",
    # Nor must they starve the workers, which by default give way to everything else.
    "RAY_worker_niceness": "0",
    # Nor must a process that they slow down as it starts count as lost.
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
}
TRAINING = {
    "OMP_NUM_THREADS": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Ray Train takes one report, or notices one dead worker, per poll: 2 s by default.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    # Other programs that fill the machine's cores must not cause an error.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
    "TUNE_FUNCTION_THREAD_TIMEOUT_S": "60",
}
LOCAL = _ON_THIS_MACHINE | _PRIVATE_RAY | TRAINING

"""What a run on a Ray cluster needs besides."""

#: In a run on a cluster: the names of the variables that it was given, as JSON.
VARIABLE = "TRAINING_HARNESS_CLUSTER"
#: The file, beside the run's own folder, which says that a node has all that the run needs.
READY = "ready"
#: What a Ray job's `ray.init` reads: the job's runtime environment, and how to merge it.
JOB_VARIABLES = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_OVERRIDE_JOB_RUNTIME_ENV")
#: Why any other run does not see the workers of a cluster.
JOINED = (
    "the script joined a running Ray cluster, as it does in a Ray job, and the probe reaches "
    "its workers only with `--ray-address auto`"
)

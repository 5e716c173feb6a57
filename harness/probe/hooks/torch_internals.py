"""torch's private names that the probe reads outside any one hook. Registered before the hooks."""

from ...trace.evidence import Evidence
from ..runtime.registry import reading

_FRAMES = "torch:_C._dynamo.eval_frame"

PATCHES = [
    *reading(
        Evidence.STEPS,
        "torch.nn:Module._parameters",
        "torch.nn:Module._buffers",
        "torch.nn:Module._modules",
        f"{_FRAMES}._FrameAction.SKIP",
        f"{_FRAMES}._FrameExecStrategy",
        f"{_FRAMES}.set_code_exec_strategy",
        "torch:_C._len_torch_dispatch_stack",
        "torch:_C._get_dispatch_mode",
        "torch:_C._TorchDispatchModeKey.PROXY",
        "torch:_C._functorch.is_functorch_wrapped_tensor",
        "torch:_C._DisableAutocast",
    ),
    *reading(
        Evidence.MODES,
        "torch.nn.modules.dropout:_DropoutNd",
        "torch.nn.modules.batchnorm:_BatchNorm",
    ),
    *reading(
        Evidence.COMPILATION,
        "torch.nn:Module._compiled_call_impl",
        "torch._dynamo.eval_frame:DisableContext._torchdynamo_disable",
        "torch._dynamo.eval_frame:OptimizeContext._torchdynamo_orig_callable",
    ),
    *reading(Evidence.SHARDS, "torch.distributed.fsdp:FlatParameter._is_flat_param"),
    *reading(None, "torch.amp:GradScaler._scale", "torch.amp:GradScaler._growth_tracker"),
    *reading(None, "torch:_C._dynamo.guards.TensorGuards"),
]

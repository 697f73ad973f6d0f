"""ONNX's backend interface: `onnx.backend.test.BackendTest(ort_ops.backend, __name__)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, Device, DeviceType, namedtupledict

from ort_ops.providers import CPU, CUDA, Providers, cuda_problem
from ort_ops.session import InferenceSession
from ort_ops.verification import arrays


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping, a list in the model's order, or a model's only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [value.name for value in self.session.get_inputs()]
            if len(values) != len(names):
                raise ValueError(f"the model takes {len(names)} inputs, not {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        feeds = {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in inputs.items()}
        outputs = arrays.run(self.session, feeds)
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


class OrtOpsBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and cuda_problem() is None)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Takes `fuse` and `exclude`, and ignores the runner's other arguments."""
        target = Device(device)
        providers: Providers = [CPU]
        if target.type == DeviceType.CUDA:
            # ONNX's tolerances are for full float32 products.
            providers = [(CUDA, {"device_id": target.device_id, "use_tf32": 0})]
        settings = {key: kwargs[key] for key in ("fuse", "exclude") if key in kwargs}
        session = InferenceSession(
            model.SerializeToString(), providers=providers, enable_fallback=0, **settings
        )
        return PreparedModel(session)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Takes `opset_version`; by default, the one in which the op last changed."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        latest = onnx.defs.get_schema(node.op_type, domain=node.domain).since_version
        model = helper.make_model_gen_version(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, kwargs.get("opset_version", latest))],
        )
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device).run(feeds)


is_compatible = OrtOpsBackend.is_compatible
prepare = OrtOpsBackend.prepare
run_model = OrtOpsBackend.run_model
run_node = OrtOpsBackend.run_node
supports_device = OrtOpsBackend.supports_device

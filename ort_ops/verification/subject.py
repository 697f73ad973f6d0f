"""A model under test, and its two sessions: with our ops and stock."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnx import ModelProto, NodeProto, ValueInfoProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from ort_ops.errors import OrtOpsError
from ort_ops.graph import load_model, restore
from ort_ops.graph.files import external_data_folder
from ort_ops.graph.traversal import all_nodes, copy_model, stock_op, third_party_domains
from ort_ops.model_files import read_model
from ort_ops.providers import CPU, CUDA, choose_providers
from ort_ops.session import InferenceSession
from ort_ops.session_options import copy_options, register_libraries, set_default_data_folder
from ort_ops.verification.arrays import Feeds, run

ModelSource = str | os.PathLike[str] | bytes | ModelProto

OURS, STOCK = "ort-ops", "stock ONNX Runtime"
_FATAL_ONLY = 4
# With CUDA, a node that no provider takes trips an assertion before the usual check.
_UNPLACED_NODE = re.compile(r"Provider type for (.+ node with name '.*') is not set")


class ExecutionError(OrtOpsError):
    """ONNX Runtime could not load or run a model."""


class NoKernelError(ExecutionError):
    """No provider has a kernel for one of a model's nodes, with its types."""


@contextmanager
def failing_as(message: str) -> Iterator[None]:
    """ORT's exceptions have no base class of their own."""
    try:
        yield
    except ort_errors.NotImplemented as error:
        raise NoKernelError(f"{message}: {error}") from error
    except Exception as error:
        if unplaced := _UNPLACED_NODE.search(str(error)):
            raise NoKernelError(f"{message}: it has no kernel for the {unplaced[1]}") from error
        raise ExecutionError(f"{message}: {error}") from error


def resolve_provider(provider: str | None) -> str:
    """CUDA if none is named and it works. Raises if CUDA is named and does not."""
    if provider not in (None, CPU, CUDA):
        raise OrtOpsError(f"the provider must be {CPU} or {CUDA}, not {provider!r}")
    return str(choose_providers([provider] if provider else None).first)


@dataclass(frozen=True)
class Subject:
    model: ModelProto
    provider: str
    folder: Path = field(default_factory=Path)
    """Where its external data is."""
    path: Path | None = None
    """A file that holds exactly this model."""
    fuse: bool = True
    exclude: tuple[str, ...] = ()
    options: ort.SessionOptions | None = None
    tf32: bool = False
    """TF32 products blow a last-bit difference in their inputs up to one part in a thousand."""

    @classmethod
    def open(cls, source: ModelSource, provider: str | None, **settings: Any) -> "Subject":
        if isinstance(source, bytes):
            source = load_model(source)
        if isinstance(source, ModelProto):
            return cls(source, resolve_provider(provider), **settings)
        path = Path(source)
        model = read_model(path)
        folder = Path(external_data_folder(model, str(path)))
        return cls(model, resolve_provider(provider), folder, path, **settings)

    def with_model(self, model: ModelProto) -> "Subject":
        return replace(self, model=model, path=None)

    def exposing(self, names: set[str]) -> "Subject":
        """With these values of the main graph as outputs too."""
        model = copy_model(self.model)
        declared = {value.name: value for value in (*model.graph.input, *model.graph.value_info)}
        hidden = sorted(names - {value.name for value in model.graph.output})
        model.graph.output.extend(declared.get(name, ValueInfoProto(name=name)) for name in hidden)
        return self.with_model(model)

    def seeded(self) -> "Subject":
        """With a seed in each random node, so that both sides draw the same numbers."""
        if not _unseeded_nodes(self.model):
            return self
        model = copy_model(self.model)
        for number, node in enumerate(_unseeded_nodes(model), 1):
            seed = number if node.op_type == "Dropout" else float(number)
            node.attribute.append(helper.make_attribute("seed", seed))
        return self.with_model(model)

    def our_session(self) -> InferenceSession:
        return self._start(
            OURS, InferenceSession, self._options(), fuse=self.fuse, exclude=self.exclude
        )

    def stock_session(self) -> ort.InferenceSession:
        """A model that was saved rewritten gets its stock nodes back."""
        stock = self.with_model(restore(self.model)) if self.model.functions else self
        options = stock._options()
        if domains := third_party_domains(stock.model):
            register_libraries(options, domains)
        return stock._start(STOCK, ort.InferenceSession, options)

    def _options(self) -> ort.SessionOptions:
        options = copy_options(self.options)
        options.log_severity_level = _FATAL_ONLY  # ORT would print each error that it raises.
        if self.path is None:
            set_default_data_folder(options, str(self.folder.absolute()))
        return options

    def _start(self, side: str, kind: Any, options: ort.SessionOptions, **settings: Any) -> Any:
        tuning = {"use_tf32": int(self.tf32)} if self.provider == CUDA else {}
        source = self.path or self.model.SerializeToString()
        with failing_as(f"{side} cannot load the model"):
            session = kind(
                source, options, [self.provider], [tuning], enable_fallback=0, **settings
            )
        if session.get_providers()[0] != self.provider:
            raise ExecutionError(f"{side} could not start {self.provider}; try `ort-ops doctor`")
        return session


def _unseeded_nodes(model: ModelProto) -> list[NodeProto]:
    return [
        node
        for node in all_nodes(model)
        if _is_random(node) and all(attribute.name != "seed" for attribute in node.attribute)
    ]


def _is_random(node: NodeProto) -> bool:
    op = stock_op(node) or ""
    may_train = op == "Dropout" and len(node.input) == 3
    return may_train or op.startswith(("Random", "Bernoulli", "Multinomial"))


def run_side(session: ort.InferenceSession, feeds: Feeds) -> dict[str, Any]:
    """Every output by name, or an `ExecutionError` that says whose session failed."""
    with failing_as(f"{OURS if isinstance(session, InferenceSession) else STOCK} failed"):
        return run(session, feeds)

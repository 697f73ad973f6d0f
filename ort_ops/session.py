"""The drop-in `InferenceSession`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import onnxruntime

from ort_ops.graph import InvalidModelError, NodeReport, Report
from ort_ops.graph.files import ModelFile, open_model
from ort_ops.graph.rewriter import Settings, rewrite_in_place
from ort_ops.graph.traversal import third_party_domains
from ort_ops.providers import (
    CUDA,
    CudaUnavailableError,
    Providers,
    choose_providers,
    provider_names,
)
from ort_ops.session_options import copy_options, register_libraries

_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class InferenceSession(onnxruntime.InferenceSession):
    """ONNX Runtime's session, with our kernels in place of the stock ones.

    `fuse` and `exclude` are those of `rewrite`; the other arguments are ONNX Runtime's. With no
    providers named, it uses CUDA where that works, and the CPU elsewhere.
    """

    report: Report
    """The provider, and what became of each node."""

    _model_path: str | None
    _model_bytes: bytes | None

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        fuse: bool = True,
        exclude: Iterable[str] = (),
        **kwargs: Any,
    ) -> None:
        self._settings = Settings.of(fuse, exclude)
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    # ORT comes through here for `set_providers` and its fallback too, so each gets its own rewrite.
    def _create_inference_session(
        self,
        providers: Providers | None,
        provider_options: Sequence[dict[Any, Any]] | None,
        disabled_optimizers: Iterable[str] | None = None,
    ) -> None:
        options = self._sess_options_initial
        if not providers and options is not None and options.has_providers():
            reason = "set in the session options"
            obstacle: str | None = "session options that hold providers cannot be copied"
        else:
            providers, reason, obstacle = choose_providers(providers)
        only_cuda = provider_names(providers or ()) == [CUDA]

        source = self._model_path, self._model_bytes
        try:
            with open_model(self._model_path or self._model_bytes or b"") as file:
                nodes = self._substitute(file, obstacle, copy=bool(providers))
                super()._create_inference_session(providers, provider_options, disabled_optimizers)
        except InvalidModelError:
            # The .ort format, or a file for which callers expect ORT's own exception.
            super()._create_inference_session(providers, provider_options, disabled_optimizers)
            nodes, reason = (), f"{reason}; left stock, as the model is not in ONNX format"
        except RuntimeError as error:
            if only_cuda:  # ORT would fall back to the CPU.
                raise CudaUnavailableError(f"{CUDA} cannot start: {error}") from error
            raise
        finally:
            self._model_path, self._model_bytes = source

        provider = self.get_providers()[0]
        if only_cuda and provider != CUDA:
            raise CudaUnavailableError(f"{CUDA} cannot start; ONNX Runtime's log has the cause")
        if provider != CUDA and reason.endswith("CUDA works"):
            reason = "ONNX Runtime could not start CUDA; its log has the cause"
        self.report = Report(nodes, provider, reason)

    def _substitute(
        self, file: ModelFile, obstacle: str | None, copy: bool
    ) -> tuple[NodeReport, ...]:
        """Points the base class at the rewritten model, and at options that can run it."""
        nodes = rewrite_in_place(file.model, self._settings._replace(obstacle=obstacle))
        domains = third_party_domains(file.model)
        ours = any(node.action != "left" for node in nodes)
        self._sess_options = self._sess_options_initial
        if not copy or not (ours or domains):
            return nodes
        options = self._sess_options = copy_options(self._sess_options_initial)
        register_libraries(options, domains)
        if ours:
            if file.weights is not None:
                name, buffer = file.weights
                options.add_external_initializers_from_files_in_memory(
                    [name], [buffer], [len(buffer)]
                )
            elif self._model_path:
                folder = os.path.dirname(os.path.abspath(self._model_path))
                options.add_session_config_entry(_EXTERNAL_DATA_FOLDER, folder)
            self._model_path, self._model_bytes = None, file.model.SerializeToString()
        return nodes

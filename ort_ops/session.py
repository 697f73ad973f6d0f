"""The drop-in `InferenceSession`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import onnxruntime

from ort_ops.graph import InvalidModelError, NodeReport, Report
from ort_ops.graph.files import ModelFile, external_data_folder, open_model
from ort_ops.graph.rewriter import Settings, rewrite_in_place
from ort_ops.graph.traversal import third_party_domains
from ort_ops.providers import CPU, CUDA, Choice, CudaUnavailableError, Providers, choose_providers
from ort_ops.session_options import copy_options, register_libraries, set_default_data_folder
from ort_ops.shutdown import finish_runs_at_exit

_KEEP_BUFFERS = "session.use_external_initializer_file_buffers_directly"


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
        if not isinstance(sess_options, onnxruntime.SessionOptions | None):
            raise TypeError(f"sess_options must be SessionOptions, not {type(sess_options)}")
        self._settings = Settings.of(fuse, exclude)._replace(sharpen=True)
        # ORT sets this only once our part of the loading is done, but reads it if that fails.
        self._fallback_providers = [CPU]
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    def get_session_options(self) -> onnxruntime.SessionOptions:
        """Without what we added for this model's weights, so that they suit any other model."""
        if self._read_config_from_model:
            return super().get_session_options()
        return copy_options(self._sess_options_initial)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
    ) -> None:
        """Loads the model again, for other providers."""
        # ORT drops the old session first, so refuse while this one is still usable.
        choose_providers(providers)
        super().set_providers(providers, provider_options)

    # ORT comes through here for `set_providers` and its fallback too, so each gets its own rewrite.
    def _create_inference_session(
        self,
        providers: Providers | None,
        provider_options: Sequence[dict[Any, Any]] | None,
        disabled_optimizers: Iterable[str] | None = None,
    ) -> None:
        choice = choose_providers(providers, self._sess_options_initial)
        reason = choice.reason
        if providers is self._fallback_providers:
            reason = "ONNX Runtime fell back to it after an error"
        if not providers:
            provider_options = None

        source = self._model_path, self._model_bytes
        self._sess_options = self._sess_options_initial
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open_model(source[0] or source[1] or b""))
                nodes = self._substitute(file, choice)
            except InvalidModelError as error:
                # The .ort format, or a file for which callers expect ORT's own exception.
                nodes = ()
                reason += f"; the model stays stock: {error}"
            try:
                super()._create_inference_session(
                    choice.providers or None, provider_options, disabled_optimizers
                )
            except RuntimeError as error:
                if choice.only_cuda:  # ORT would fall back to the CPU.
                    raise CudaUnavailableError(f"{CUDA} cannot start: {error}") from error
                raise
            finally:
                self._model_path, self._model_bytes = source

        provider = self.get_providers()[0]
        if choice.first not in (None, provider):
            reason = f"{choice.first} cannot start; ONNX Runtime's log has the cause"
            if choice.only_cuda:
                raise CudaUnavailableError(reason)
        self.report = Report(nodes, provider, reason)

    def _substitute(self, file: ModelFile, choice: Choice) -> tuple[NodeReport, ...]:
        """Points the base class at the rewritten model, and at options that can run it."""
        obstacle = choice.obstacle or self._obstacle_in_options()
        nodes = rewrite_in_place(file.model, self._settings._replace(obstacle=obstacle))
        uses_ours = any(node.action != "left" for node in nodes)
        domains = third_party_domains(file.model)
        if not choice.providers or not (uses_ours or domains):
            return nodes
        options = self._sess_options = copy_options(self._sess_options_initial)
        register_libraries(options, domains)
        if not uses_ours:
            return nodes
        if file.weights is not None:
            # ORT copies them straight from the file, as it would have, and then lets go of it.
            name, buffer = file.weights
            options.add_external_initializers_from_files_in_memory([name], [buffer], [len(buffer)])
            options.add_session_config_entry(_KEEP_BUFFERS, "0")
        elif self._model_path:
            folder = external_data_folder(file.model, self._model_path)
            set_default_data_folder(options, folder)
        self._model_path, self._model_bytes = None, file.model.SerializeToString()
        return nodes

    def _obstacle_in_options(self) -> str | None:
        if self._read_config_from_model:
            return "session options that are read from the model would replace ours"
        if self._sess_options_initial and self._sess_options_initial.optimized_model_filepath:
            # ORT would save our nodes without their functions.
            return "optimized_model_filepath is set, and that file must run without our library"
        return None


finish_runs_at_exit(InferenceSession)

"""`slowvid export`: a network as an ONNX or torch.export file that is checked before it is kept."""

import contextlib
import importlib.util
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.inference.export_metadata import METADATA_KEY, metadata
from slowvid.models import VideoModel, pack_pathways, pathway_alpha
from slowvid.models.pretrained.lora import merge_adapters
from slowvid.tasks.base import is_overridden
from slowvid.tasks.loaded_model import LoadedModel, Quantity
from slowvid.tasks.probabilities import checked_scores
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local
from slowvid.utils.outputs import check_outputs, set_aside

#: The most that an output may differ from the eager model's, as a share of the largest.
TOLERANCE = 1e-4
# Weights above 1.5 GiB are a second file beside an ONNX graph, with this after its name.
_SECOND_FILE = ".data"
_ONNX_PACKAGES = ("onnxscript", "onnxruntime")
_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)

Inputs = dict[str, Tensor]
Runner = Callable[[Inputs], Tensor]


class _Exported(nn.Module):
    def __init__(self, trained: LoadedModel, features: bool, pathways: bool) -> None:
        super().__init__()
        self.net, self.trained = trained.net, trained
        self.output_name: Quantity = "features" if features else "scores"
        self.takes_pathways = pathways

    def forward(self, *inputs: Tensor) -> Tensor:
        if not self.takes_pathways:
            return self.trained.of_rgb(self.output_name, inputs[0].float())
        net: Any = self.net
        if self.output_name == "features":
            return net.features(inputs)
        return checked_scores(net(list(inputs)), net, self.trained.cfg)

    def metadata(self) -> str:
        return metadata(self.trained, self.output_name, self.takes_pathways)

    def example(self, batch: int) -> Inputs:
        """Return noise in blocks: pixel noise would give every clip nearly the same output."""
        cfg, size = self.trained.cfg, self.trained.views.size
        generator = torch.Generator().manual_seed(batch)
        blocks = 255 * torch.rand(batch, 3, 4, 4, 4, generator=generator)
        clips = nn.functional.interpolate(blocks, (cfg.DATA.NUM_FRAMES, size, size))
        if not self.takes_pathways:
            return {"clips": clips.byte().movedim(1, -1).contiguous()}
        pathways = pack_pathways(clips / 64 - 2, pathway_alpha(cfg))
        names = ("slow", "fast") if len(pathways) == 2 else ("clips",)
        return {name: x.contiguous() for name, x in zip(names, pathways, strict=True)}


def check_export_path(path: str, inputs: Sequence[str] = ()) -> None:
    """Raise an error, before any work, if a model cannot be exported to `path`."""
    if not is_local(path):
        raise UserError(f"{path} is not a local file. Export to one, then upload it.")
    if _is_onnx(path):
        missing = [name for name in _ONNX_PACKAGES if not importlib.util.find_spec(name)]
        if missing:
            raise UserError(f"ONNX needs slowvid's onnx extra, or: pip install {' '.join(missing)}")
    check_outputs(_output_files(path), inputs)


def export(trained: LoadedModel, path: str, features: bool = False, pathways: bool = False) -> str:
    """Write a .onnx or .pt2 file, or nothing if it differs from the network. Say what it holds."""
    trained.require("features" if features else "scores")
    if pathways and features and not isinstance(trained.net, VideoModel):
        raise UserError(f"{type(trained.net).__name__} has no features of pathways alone.")
    method = "clip_features" if features else "clip_scores"
    if pathways and is_overridden(type(trained.task), method):
        raise UserError(
            f"--pathways exports the network without {type(trained.task).__name__}.{method}, which "
            "may give it more input or change its output. Export without --pathways."
        )
    write = _write_onnx if _is_onnx(path) else _write_program
    model = _Exported(trained, features, pathways).eval()
    with torch.no_grad():
        # Before tracing, which would leave stand-ins in the caches of constants.
        expected = {batch: model(*model.example(batch).values()) for batch in _CHECKED_BATCHES}
    merge_adapters(trained.net)
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export") as scratch:
        with _quietly():
            run = write(_capture(model), model, os.path.join(scratch, name))
        error = max(_error(run(model.example(n)), output) for n, output in expected.items())
        if not error <= TOLERANCE:
            raise UserError(
                f"The exported model differs from the eager one by {error:.1e}, and "
                f"{TOLERANCE:.0e} is allowed. {path} was not written."
            )
        with set_aside(_output_files(path)):
            for written in os.listdir(scratch):
                os.replace(os.path.join(scratch, written), os.path.join(folder, written))
    signature = {**model.example(1), model.output_name: expected[1]}
    lines = [f"  {name}: {_describe(tensor)}" for name, tensor in signature.items()]
    checked = f"At batch sizes 1 and 3 it is within {error:.1e} of the eager model."
    return "\n".join([f"Wrote {path}.", *lines, checked])


def _output_files(path: str) -> list[str]:
    return [path, path + _SECOND_FILE] if _is_onnx(path) else [path]


def _is_onnx(path: str) -> bool:
    return path.lower().endswith(".onnx")


def _describe(batch: Tensor) -> str:
    shape = " x ".join(map(str, ["N", *batch.shape[1:]]))
    return f"{str(batch.dtype).removeprefix('torch.')}, {shape}"


def _capture(model: _Exported) -> torch.export.ExportedProgram:
    inputs = tuple(model.example(_TRACED_BATCH).values())
    batch = torch.export.Dim("batch")
    try:
        program = torch.export.export(model, inputs, dynamic_shapes=(({0: batch},) * len(inputs),))
    except Exception as error:  # A user's network can defy tracing in any way.
        reason = " ".join(str(error).splitlines()[:2])
        raise UserError(f"torch.export cannot trace this model with any batch: {reason}") from None
    program.example_inputs = None
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    return program


def _write_program(program: torch.export.ExportedProgram, model: _Exported, path: str) -> Runner:
    # torch's own writing fails on names that are not UTF-8, and aborts on a full disk.
    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={METADATA_KEY: model.metadata()})
    with open(path, "w+b") as file, archive:
        file.write(archive.getbuffer())
        file.seek(0)
        loaded = torch.export.load(file).module()
    return lambda inputs: loaded(*inputs.values())


def _write_onnx(program: torch.export.ExportedProgram, model: _Exported, path: str) -> Runner:
    import onnxruntime

    inputs, outputs = list(model.example(1)), [model.output_name]
    try:
        converted: Any = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, verbose=False, optimize=False
        )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"This model has no ONNX form: {error.__cause__ or error}") from None
    _optimize(converted)
    converted.rename_axes({converted.model.graph.inputs[0].shape[0].value: "batch"})
    converted.model.metadata_props[METADATA_KEY] = model.metadata()
    converted.save(path, external_data=False)
    onnxruntime.disable_telemetry_events()
    is_one_file = len(os.listdir(os.path.dirname(path))) == 1
    source = Path(path).read_bytes() if is_one_file else path
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(
        session.run(None, {name: x.numpy() for name, x in inputs.items()})[0]
    )


def _optimize(converted: Any) -> None:
    from onnx_ir.passes.common import CommonSubexpressionEliminationPass
    from onnxscript import optimizer

    # The optimizer's time is quadratic in the nodes, and these cheap passes leave MViT a fifth.
    optimizer.fold_constants(converted.model)
    optimizer.remove_unused_nodes(converted.model)
    CommonSubexpressionEliminationPass()(converted.model)
    converted.optimize()


def _error(output: Tensor, expected: Tensor) -> float:
    if output.shape != expected.shape:
        return torch.inf
    return float((output - expected).abs().max() / expected.abs().max().clamp_min(1e-30))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters give advice that is meant for their own developers."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)

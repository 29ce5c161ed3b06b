"""`slowvid export`: writing a model as ONNX or torch.export, and checking the written file."""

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

#: The most that an output may differ from the eager model's, as a fraction of the largest output.
TOLERANCE = 1e-4
# ONNX keeps weights above 1.5 GiB in a second file, named like the graph with this suffix.
_EXTERNAL_DATA_SUFFIX = ".data"
_ONNX_PACKAGES = ("onnxscript", "onnxruntime")
# The model is traced at one batch size and checked at others, to prove that the size is dynamic.
_TRACED_BATCH_SIZE = 2
_CHECKED_BATCH_SIZES = (1, 3)

Inputs = dict[str, Tensor]
#: Runs a file that has been written and loaded again.
LoadedExport = Callable[[Inputs], Tensor]


class _ExportWrapper(nn.Module):
    """The module that is traced. It gives N x classes scores, or N x D features.

    It takes uint8 RGB clips of N x T x H x W x 3 or, with `pathways`, the network's normalised
    inputs of N x 3 x T x H x W each.
    """

    def __init__(self, trained: LoadedModel, features: bool, pathways: bool) -> None:
        super().__init__()
        self.net = trained.net  # As a submodule, its weights become part of the export.
        self.trained = trained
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

    def example(self, batch_size: int) -> Inputs:
        """Return inputs of coarse noise. With pixel noise, all clips would get similar outputs."""
        cfg, size = self.trained.cfg, self.trained.views.size
        generator = torch.Generator().manual_seed(batch_size)
        blocks = 255 * torch.rand(batch_size, 3, 4, 4, 4, generator=generator)
        clips = nn.functional.interpolate(blocks, (cfg.DATA.NUM_FRAMES, size, size))
        if not self.takes_pathways:
            return {"clips": clips.byte().movedim(1, -1).contiguous()}
        # From -2 to 2, which is about the range of normalised pixels.
        pathways = pack_pathways(clips / 64 - 2, pathway_alpha(cfg))
        names = ("slow", "fast") if len(pathways) == 2 else ("clips",)
        return {name: tensor.contiguous() for name, tensor in zip(names, pathways, strict=True)}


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
    """Write a .onnx or .pt2 file. It is kept only if its outputs match the eager model's.

    Args:
        trained: The model.
        path: The file to write.
        features: Whether it gives features in place of scores.
        pathways: Whether it takes normalised pathways in place of uint8 clips.

    Returns:
        A description of the file's inputs and output, for the user.
    """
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
    model = _ExportWrapper(trained, features, pathways).eval()
    with torch.no_grad():
        # This comes before tracing, which would leave fake tensors in the caches of constants.
        expected = {size: model(*model.example(size).values()) for size in _CHECKED_BATCH_SIZES}
    merge_adapters(trained.net)
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export") as scratch:
        with _warnings_silenced():
            run_export = write(_capture(model), model, os.path.join(scratch, name))
        error = max(
            _relative_error(run_export(model.example(size)), output)
            for size, output in expected.items()
        )
        if not error <= TOLERANCE:  # Also if the error is NaN.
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
    return [path, path + _EXTERNAL_DATA_SUFFIX] if _is_onnx(path) else [path]


def _is_onnx(path: str) -> bool:
    return path.lower().endswith(".onnx")


def _describe(batch: Tensor) -> str:
    shape = " x ".join(map(str, ["N", *batch.shape[1:]]))
    return f"{str(batch.dtype).removeprefix('torch.')}, {shape}"


def _capture(model: _ExportWrapper) -> torch.export.ExportedProgram:
    """Trace the model, with a dynamic batch size."""
    inputs = tuple(model.example(_TRACED_BATCH_SIZE).values())
    batch = torch.export.Dim("batch")
    dynamic_shapes = tuple({0: batch} for _ in inputs)
    try:
        program = torch.export.export(model, inputs, dynamic_shapes=(dynamic_shapes,))
    except Exception as error:  # A user's network can fail to trace with any exception.
        reason = " ".join(str(error).splitlines()[:2])
        raise UserError(
            f"torch.export cannot trace this model with a dynamic batch size: {reason}"
        ) from None
    program.example_inputs = None
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # A stack trace holds this machine's paths.
    return program


def _write_program(
    program: torch.export.ExportedProgram, model: _ExportWrapper, path: str
) -> LoadedExport:
    # Given a path, torch fails on names that are not UTF-8, and aborts on a full disk.
    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={METADATA_KEY: model.metadata()})
    with open(path, "w+b") as file, archive:
        file.write(archive.getbuffer())
        file.seek(0)
        loaded = torch.export.load(file).module()
    return lambda inputs: loaded(*inputs.values())


def _write_onnx(
    program: torch.export.ExportedProgram, model: _ExportWrapper, path: str
) -> LoadedExport:
    import onnxruntime

    input_names, output_names = list(model.example(1)), [model.output_name]
    try:
        converted: Any = torch.onnx.export(
            program,
            input_names=input_names,
            output_names=output_names,
            verbose=False,
            optimize=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"This model cannot be converted to ONNX: {error.__cause__ or error}"
        ) from None
    _optimize(converted)
    converted.rename_axes({converted.model.graph.inputs[0].shape[0].value: "batch"})
    converted.model.metadata_props[METADATA_KEY] = model.metadata()
    converted.save(path, external_data=False)
    onnxruntime.disable_telemetry_events()
    is_one_file = len(os.listdir(os.path.dirname(path))) == 1
    source = Path(path).read_bytes() if is_one_file else path
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])

    def run(inputs: Inputs) -> Tensor:
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        return torch.from_numpy(session.run(None, arrays)[0])

    return run


def _optimize(converted: Any) -> None:
    from onnx_ir.passes.common import CommonSubexpressionEliminationPass
    from onnxscript import optimizer

    # `optimize` takes time quadratic in the nodes. These cheap passes remove 80% of MViT's first.
    optimizer.fold_constants(converted.model)
    optimizer.remove_unused_nodes(converted.model)
    CommonSubexpressionEliminationPass()(converted.model)
    converted.optimize()


def _relative_error(output: Tensor, expected: Tensor) -> float:
    if output.shape != expected.shape:
        return torch.inf
    return float((output - expected).abs().max() / expected.abs().max().clamp_min(1e-30))


@contextlib.contextmanager
def _warnings_silenced() -> Iterator[None]:
    """Silence the exporters' warnings, which are meant for the exporters' developers."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)

"""`slowvid export`: writing a model as ONNX or torch.export, and checking the written file."""

import contextlib
import importlib.util
import io
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from slowvid.config import label_heads
from slowvid.inference.export_check import compare_exports, named_videos, validation_videos
from slowvid.inference.export_metadata import METADATA_KEY, metadata
from slowvid.inference.standalone.bundling import script_packages, script_text
from slowvid.inference.standalone.inputs import SCRIPT_INPUTS
from slowvid.models import VideoModel, pack_pathways, pathway_alpha
from slowvid.models.pretrained.lora import merge_adapters
from slowvid.tasks.base import is_overridden
from slowvid.tasks.extra_inputs import inputs_argument, made_up_inputs
from slowvid.tasks.loaded_model import LoadedModel, Quantity
from slowvid.tasks.probabilities import checked_scores
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local
from slowvid.utils.outputs import check_outputs, set_aside
from slowvid.utils.progress import announce_step

#: The most that an output may differ from the eager model's, as a fraction of the largest output.
TOLERANCE = 1e-4
# ONNX keeps weights above 1.5 GiB in a second file, named like the graph with this suffix.
_EXTERNAL_DATA_SUFFIX = ".data"
_SCRIPT_SUFFIX = "_predict.py"
# The values of the metadata's "clip_positions" that the script knows.
_SCRIPT_CLIP_POSITIONS = ("centre", "spread", "both_ends", "stride", "segments")
# Smaller probabilities are near the limit of float32, where their logarithms are not reliable.
_SMALLEST_PROBABILITY = 1e-30
_ONNX_PACKAGES = ("onnxscript", "onnxruntime")
# The model is traced at one batch size and checked at others, to prove that the size is dynamic.
_TRACED_BATCH_SIZE = 2
_CHECKED_BATCH_SIZES = (1, 3)

Inputs = dict[str, Tensor]
#: Runs a file that has been written and loaded again.
LoadedExport = Callable[[Inputs], Tensor]


class Shrinking(NamedTuple):
    """How an ONNX export is made smaller, and what it is then checked on."""

    #: "float16" or "int8".
    precision: str
    #: Video files and folders. By default the run's validation videos are used.
    videos: Sequence[str]
    #: The most videos to check on.
    max_videos: int


class _ExportWrapper(nn.Module):
    """The module that is traced. It gives N x classes scores, or N x D features.

    It takes uint8 RGB clips of N x T x H x W x 3 or, with `pathways`, the network's normalised
    inputs of N x 3 x T x H x W each. For scores, the fields of any extra inputs follow.
    """

    def __init__(self, trained: LoadedModel, features: bool, pathways: bool) -> None:
        super().__init__()
        self.net = trained.net  # As a submodule, its weights become part of the export.
        self.trained = trained
        self.output_name: Quantity = "features" if features else "scores"
        self.takes_pathways = pathways
        self.extra_inputs = trained.pipeline_for(self.output_name).inputs
        has_softmax = trained.cfg.MODEL.HEAD_ACT == "softmax" or bool(label_heads(trained.cfg))
        self.ends_in_softmax = has_softmax and not features

    def forward(self, *inputs: Tensor) -> Tensor:
        num_frame_inputs = len(inputs) - len(self.extra_inputs.shapes)
        extra = dict(zip(self.extra_inputs.shapes, inputs[num_frame_inputs:], strict=True))
        if not self.takes_pathways:
            return self.trained.of_rgb(self.output_name, inputs[0].float(), **extra)
        net: Any = self.net
        if self.output_name == "features":
            return net.features(inputs)
        scores = net(list(inputs[:num_frame_inputs]), **inputs_argument(extra))
        return checked_scores(scores, net, self.trained.cfg)

    def metadata(self) -> str:
        return metadata(self.trained, self.output_name, self.takes_pathways)

    def example(self, batch_size: int) -> Inputs:
        """Return inputs of coarse noise. With pixel noise, all clips would get similar outputs."""
        cfg, size = self.trained.cfg, self.trained.views.size
        generator = torch.Generator().manual_seed(batch_size)
        blocks = 255 * torch.rand(batch_size, 3, 4, 4, 4, generator=generator)
        clips = nn.functional.interpolate(blocks, (cfg.DATA.NUM_FRAMES, size, size))
        extra = made_up_inputs(self.extra_inputs, clips)
        if not self.takes_pathways:
            return {"clips": clips.byte().movedim(1, -1).contiguous()} | extra
        # From -2 to 2, which is about the range of normalised pixels.
        return self._as_pathways(clips / 64 - 2) | extra

    def inputs_of(self, views: Tensor, **extra: Tensor) -> Inputs:
        """Return the inputs for uint8 RGB views of V x T x H x W x 3, and their extra inputs."""
        size = self.trained.views.size
        shape = (self.trained.cfg.DATA.NUM_FRAMES, size, size, 3)
        if views.dtype != torch.uint8 or views.shape[1:] != shape:
            raise UserError(
                f"The validation set gives frames of {_describe(views)}, which the export does not "
                "take. Name video files with --check-videos."
            )
        if not self.takes_pathways:
            return {"clips": views.contiguous()} | extra
        views = views.flip(-1) if self.trained.views.bgr else views
        return self._as_pathways(self.trained.pipeline.normalize(views)) | extra

    def _as_pathways(self, clips: Tensor) -> Inputs:
        pathways = pack_pathways(clips, pathway_alpha(self.trained.cfg))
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


def export(
    trained: LoadedModel,
    path: str,
    features: bool = False,
    pathways: bool = False,
    shrinking: Shrinking | None = None,
) -> str:
    """Write a .onnx or .pt2 file. It is kept only if its outputs match the eager model's.

    An ONNX file comes with a script that runs it on video files.

    Args:
        trained: The model.
        path: The file to write.
        features: Whether it gives features in place of scores.
        pathways: Whether it takes normalised pathways in place of uint8 clips.
        shrinking: For an ONNX file whose weights are not to stay in float32.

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
    model = _ExportWrapper(trained, features, pathways).eval()
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export") as scratch:
        finished = os.path.join(scratch, "finished")
        os.mkdir(finished)
        lines = _write_and_check(model, path, os.path.join(finished, name), scratch, shrinking)
        if _is_onnx(path):
            lines.append(_write_script(model, path, finished))
        with set_aside(_output_files(path)):
            for written in os.listdir(finished):
                os.replace(os.path.join(finished, written), os.path.join(folder, written))
    return "\n".join(lines)


def _write_and_check(
    model: _ExportWrapper, path: str, staged_path: str, scratch: str, shrinking: Shrinking | None
) -> list[str]:
    """Write the export to `staged_path`, and return lines that describe it as the file `path`."""
    trained = model.trained
    if shrinking and shrinking.videos:
        videos = named_videos(trained, model.output_name, shrinking.videos, shrinking.max_videos)
    elif shrinking:  # Missing videos are reported before the slow work.
        videos = validation_videos(trained, os.path.join(scratch, "run"), shrinking.max_videos)
    announce_step("Tracing the model")
    with torch.no_grad():
        # This comes before tracing, which would leave fake tensors in the caches of constants.
        expected = {size: model(*model.example(size).values()) for size in _CHECKED_BATCH_SIZES}
    merge_adapters(trained.net)
    with _warnings_silenced():
        program = _capture(model)
        if _is_onnx(path):
            announce_step("Converting it to ONNX")
            converted = _convert_to_onnx(program, model)
            exact_path = os.path.join(scratch, "float32.onnx") if shrinking else staged_path
            run_exact = _write_onnx(converted, exact_path)
        else:
            run_exact = _write_program(program, model, staged_path)
    announce_step("Comparing it with the eager model")
    error = max(
        _export_error(run_exact(model.example(size)), output, model.ends_in_softmax)
        for size, output in expected.items()
    )
    if not error <= TOLERANCE:  # Also if the error is NaN.
        raise UserError(
            f"The exported model differs from the eager one by {error:.1e}, and "
            f"{TOLERANCE:.0e} is allowed. {path} was not written."
        )
    signature = {**model.example(1), model.output_name: expected[1]}
    lines = [f"Wrote {path}."]
    lines += [f"  {name}: {_describe(tensor)}" for name, tensor in signature.items()]
    if shrinking is None:
        return [*lines, f"At batch sizes 1 and 3 it is within {error:.1e} of the eager model."]

    from slowvid.inference.quantisation import shrink_weights  # It needs the onnx extra.

    shrink_weights(converted.model, shrinking.precision)
    run_small = _write_onnx(converted, staged_path)
    comparison = compare_exports(
        trained,
        model.output_name,
        videos,
        exact=lambda views, **extra: run_exact(model.inputs_of(views, **extra)),
        small=lambda views, **extra: run_small(model.inputs_of(views, **extra)),
    )
    if comparison.is_broken:
        safer = "float16" if shrinking.precision == "int8" else "float32"
        refusal = f"In {shrinking.precision} this model breaks, so {path} was not written."
        raise UserError("\n".join([refusal, *comparison.lines, f"Use --precision {safer}."]))
    size, exact_size = _onnx_bytes(staged_path), _onnx_bytes(exact_path)
    lines.append(
        f"In {shrinking.precision} it takes {size / 1e6:.1f} MB, which is {size / exact_size:.0%} "
        "of its size in float32."
    )
    return lines + comparison.lines


def _write_script(model: _ExportWrapper, path: str, folder: str) -> str:
    """Write the script of the ONNX file `path` into `folder`, and return a line about it."""
    clip_positions = json.loads(model.metadata())["clip_positions"]
    if model.takes_pathways:
        return "It comes without a script, which would need uint8 clips as the input."
    if clip_positions not in _SCRIPT_CLIP_POSITIONS:
        return f"It comes without a script, which could not choose frames as {clip_positions} does."
    for name, extra in model.extra_inputs.inputs.items():
        if type(extra) is not SCRIPT_INPUTS.get(name):
            return (
                f"It comes without a script, which could not compute your own input {name}. The "
                f"program that runs the model must give it what {type(extra).__name__}.read gives."
            )
    script = _script_path(path)
    text = script_text(os.path.basename(path), model.extra_inputs)
    Path(folder, os.path.basename(script)).write_text(text, "utf-8")
    packages = ", ".join(script_packages(model.extra_inputs))
    return f"Wrote {script}, which runs it on videos and needs only: {packages}."


def _script_path(path: str) -> str:
    return os.path.splitext(path)[0] + _SCRIPT_SUFFIX


def _output_files(path: str) -> list[str]:
    return [path, path + _EXTERNAL_DATA_SUFFIX, _script_path(path)] if _is_onnx(path) else [path]


def _onnx_bytes(path: str) -> int:
    files = filter(os.path.exists, (path, path + _EXTERNAL_DATA_SUFFIX))
    return sum(map(os.path.getsize, files))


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


def _convert_to_onnx(program: torch.export.ExportedProgram, model: _ExportWrapper) -> Any:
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
    return converted


def _write_onnx(converted: Any, path: str) -> LoadedExport:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when imported.
    import onnxruntime

    converted.save(path, external_data=False)
    is_one_file = not os.path.exists(path + _EXTERNAL_DATA_SUFFIX)
    source = Path(path).read_bytes() if is_one_file else path
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Two sessions take turns, and the threads of the waiting one must not hold the cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])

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


def _export_error(output: Tensor, expected: Tensor, is_softmax: bool) -> float:
    """Return the largest difference of two outputs, as a fraction of the largest output.

    A confident softmax gives nearly 0 and 1 even if its logits are wrong, and noise often makes a
    model confident. So the logarithms of its probabilities are compared too.
    """
    if output.shape != expected.shape:
        return torch.inf
    error = (output - expected).abs().max() / expected.abs().max().clamp_min(1e-30)
    if is_softmax:
        log_output = output.clamp_min(_SMALLEST_PROBABILITY).log()
        log_expected = expected.clamp_min(_SMALLEST_PROBABILITY).log()
        log_error = (log_output - log_expected).abs().max() / log_expected.abs().max().clamp_min(1)
        error = torch.maximum(error, log_error)
    return float(error)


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

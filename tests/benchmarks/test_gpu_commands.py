"""The order of the GPU benchmark's rows, its results files, and the profile's arithmetic."""

import contextlib
import dataclasses
import json
from types import SimpleNamespace

import pytest
from torch.autograd import DeviceType

from benchmarks.gpu import ours, speed, step_profile
from benchmarks.gpu.processes import OUT_OF_TIME, Outcome, PartlyMeasured, outcome_of
from benchmarks.gpu.speed import Row
from benchmarks.gpu.variants import OURS, PEER, PLAIN, VARIANTS
from benchmarks.gpu.workloads import WORKLOADS


def test_each_workload_has_both_baselines_at_both_sizes_and_the_aims_come_first():
    rows = speed.plan_rows(list(WORKLOADS), [32, 8], list(VARIANTS))
    assert len(rows) == len(set(rows))
    for workload in WORKLOADS:
        for size in (8, 32):
            assert {Row(workload, size, name) for name in (OURS, PLAIN, PEER)} <= set(rows)
    first = rows[: len(speed.MOST_TELLING)]
    assert first == [Row(workload, 8, name) for workload, name in speed.MOST_TELLING]
    assert rows[len(first)] == Row("slowfast", 32, OURS)


def test_a_row_goes_on_past_its_log_lines(toy):
    setup = dataclasses.replace(toy, overrides=("LOG_PERIOD", "2"))
    figures = speed.measure(setup, Row("vit-lora", 2, OURS), steps=3, from_files=True)
    assert figures.keys() == {"alone", "original", "prepared", "GiB"}


@pytest.fixture
def run_benchmark(tmp_path, monkeypatch):
    """Run the command with made-up outcomes, and return its status and the jobs that it started."""

    def run(outcomes, *options):
        started = []

        def job(function, args, *_):
            _, row, steps, _ = args
            started.append((row.variant, steps))

            def wait(deadline):
                if outcomes[row.variant] is KeyboardInterrupt:
                    raise KeyboardInterrupt
                return outcomes[row.variant]

            return SimpleNamespace(wait=wait, kill=lambda: None)

        monkeypatch.setattr(speed, "Job", job)
        monkeypatch.setattr(speed, "written_setup", lambda *_: contextlib.nullcontext())
        common = ["--cpu", "--workloads", "slowfast", "--out", str(tmp_path)]
        with pytest.raises(SystemExit) as ending:
            speed.main([*common, "--variants", *outcomes, *options])
        return ending.value.code, started

    return run


def test_finished_rows_outlast_the_deadline_and_are_not_run_again(tmp_path, run_benchmark):
    outcomes = {
        PLAIN: Outcome({"alone": 50, "GiB": 9}),
        OURS: Outcome({"alone": 100, "original": 60, "prepared": 80, "GiB": 5}),
        "float16": Outcome(reason=OUT_OF_TIME),
    }
    assert run_benchmark(outcomes)[0] == 0
    ours = "| slowfast | 2 | ours | 100.0 | 2.00x | 1.00x | 60.0 | 80.0 | 20% | 5.00 |"
    assert ours in (tmp_path / "speed.md").read_text()

    outcomes["float16"] = Outcome(reason="RuntimeError: no kernel", failed=True)
    assert run_benchmark(outcomes, "--resume") == (1, [("float16", 20)])
    records = map(json.loads, (tmp_path / "speed.jsonl").read_text().splitlines())
    assert [record["variant"] for record in records] == [PLAIN, OURS, "float16"]
    assert "no kernel" in (tmp_path / "speed.md").read_text()
    assert "another setting" in run_benchmark(outcomes, "--resume", "--toy")[0]


def test_a_row_that_hangs_or_fails_does_not_hold_up_a_resume(run_benchmark):
    outcomes = {PLAIN: Outcome(reason=OUT_OF_TIME), OURS: Outcome(reason="out of memory")}
    assert run_benchmark(outcomes)[1] == [(PLAIN, 20)]
    assert run_benchmark(outcomes, "--resume")[1] == [(OURS, 20), (PLAIN, 20)]
    outcomes["float16"] = Outcome({"alone": 1, "GiB": 1})
    assert run_benchmark(outcomes, "--resume")[1][0] == ("float16", 20)


def test_an_interrupt_or_a_new_run_loses_no_row(tmp_path, run_benchmark, capsys):
    outcomes = {PLAIN: Outcome({"alone": 50, "GiB": 9}), OURS: KeyboardInterrupt}
    assert run_benchmark(outcomes)[0] == 130
    assert "--resume runs those" in capsys.readouterr().out
    table = (tmp_path / "speed.md").read_text()
    run_benchmark({OURS: Outcome({"alone": 100, "GiB": 5})})
    assert (tmp_path / "earlier_output_1/speed.md").read_text() == table
    assert "| plain |" in table and "| plain |" not in (tmp_path / "speed.md").read_text()


def test_rows_that_cannot_be_compared_are_refused(run_benchmark):
    outcomes = {OURS: Outcome({"alone": 100, "GiB": 5})}
    run_benchmark(outcomes)
    assert "another setting" in run_benchmark(outcomes, "--resume", "--videos", "a.mp4")[0]
    assert run_benchmark(outcomes, "--steps", "2", "TRAIN.BATCH_SIZE", "4") == (2, [])


def test_the_step_alone_is_kept_if_files_cannot_be_read(toy, tmp_path, monkeypatch, run_benchmark):
    def steps_from(*_):
        raise ModuleNotFoundError(name="torchcodec")

    monkeypatch.setattr(ours.FrozenInference, "steps_from", steps_from)
    monkeypatch.setenv("SLOWVID_VIEW_CACHE_GB", "0")  # The row sets it for its whole process.
    with pytest.raises(PartlyMeasured) as raised:
        speed.measure(toy, Row("frozen", 2, OURS), steps=1, from_files=True)
    outcomes = {OURS: outcome_of(raised.value, tmp_path / "speed.log")}
    run_benchmark(outcomes)
    assert "| 1.00x | needs torchcodec |" in (tmp_path / "speed.md").read_text()
    assert run_benchmark(outcomes, "--resume") == (0, [(OURS, 20)])


def test_rows_compile_together_and_are_then_timed_one_by_one(run_benchmark):
    outcomes = dict.fromkeys([OURS, PEER, "compiled-graphs"], Outcome({"alone": 1, "GiB": 1}))
    _, started = run_benchmark(outcomes, "--compile-together", "4")
    compiling, timed = [(PEER, 1), ("compiled-graphs", 1)], [(PEER, 20), ("compiled-graphs", 20)]
    assert started == [(OURS, 20), *compiling, *timed]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc", "convolution"),
        ("void cudnn::engines_precompiled::nchwToNhwcKernel<float>", "memory format"),
        ("void at::native::conv_depthwise3d_cuda_kernel<c10::BFloat16>", "depthwise convolution"),
        ("void cudnn::bn_bw_1C11_kernel_new<float>", "batch norm"),
        ("void at::native::batch_norm_backward_reduce_channels_last_kernel<4>", "batch norm"),
        ("void pytorch_flash::flash_fwd_kernel<cutlass::bfloat16_t>", "attention"),
        ("triton_poi_fused_convolution_relu_3", "fused by Inductor"),
        (
            "void at::native::elementwise_kernel<128, 4, direct_copy_kernel_cuda>",
            "copies and casts",
        ),
        ("aten::addmm", "matrix product"),
    ],
)
def test_a_kernels_kind_is_read_from_its_name(name, kind):
    assert step_profile.kind_of(name) == kind


def test_the_hosts_share_is_the_time_in_which_no_kernel_runs():
    def event(name, microseconds, device=DeviceType.CUDA, is_annotation=False):
        span = SimpleNamespace(elapsed_us=lambda: microseconds)
        return SimpleNamespace(
            name=name, time_range=span, device_type=device, is_user_annotation=is_annotation
        )

    step = [
        *(event("sm90_xmma_fprop", 4000), event("sm90_xmma_dgrad", 1000), event("max_pool", 1000)),
        event("Optimizer.step#SGD.step", 900, is_annotation=True),
        event("aten::convolution", 50, DeviceType.CPU),
    ]
    kernels = step_profile.kernels_in(2 * step, on_gpu=True)
    report = step_profile.describe(kernels, launches=6, steps=2, step_ms=10)
    assert "its 3 kernels 6.0 ms" in report and "is 40%" in report and "3 launches" in report
    assert "| convolution | 5.00 | 50% | 2 |" in report

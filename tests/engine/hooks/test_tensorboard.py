from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.engine.runs import TOY
from tests.support import records, run_here


def test_tensorboard_has_the_main_curves_and_the_hyper_parameters(out):
    run_here(TOY, out, "TENSORBOARD.ENABLE", True, "SOLVER.MOMENTUM", 0.5)
    run_here(TOY, out, "TENSORBOARD.ENABLE", True, "TRAIN.ENABLE", False)
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    tags = set(board.Tags()["scalars"])
    assert {"train_iter/loss", "train_iter/lr", "train_iter/samples_per_sec"} < tags
    assert {"train_epoch/top1_err", "val_epoch/auc", "test_final/auc"} < tags
    assert len(tags) < 25 and not any("num_" in tag or "_low" in tag for tag in tags)
    assert [event.step for event in board.Scalars("val_epoch/auc")] == [
        record["step"] for record in records(out, "val_epoch")
    ]
    assert "config/text_summary" in board.Tags()["tensors"]

    content = board.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["SOLVER.MOMENTUM"].number_value == 0.5
    assert hparams["SOLVER.BASE_LR"].number_value == 0.05
    assert "RNG_SEED" in hparams and "OUTPUT_DIR" not in hparams and len(hparams) < 40

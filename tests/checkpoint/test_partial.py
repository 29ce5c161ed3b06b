"""Starting weights that lack layers of the backbone."""

import pytest
import torch

from slowvid.config import load_config
from slowvid.models import build_model
from slowvid.utils.errors import UserError
from tests.checkpoint.support import assert_same, save, scramble, start_from
from tests.models.support import small_config

ALLOW = ("TRAIN.CHECKPOINT_ALLOW_PARTIAL", True)


def small(family, **sections):
    return scramble(build_model(small_config(family, **sections)))


@pytest.mark.parametrize("lost", ["s1.", "s3.pathway0_res0.branch2.b_bn.running_var"])
def test_a_missing_layer_is_an_error_unless_it_is_allowed(tmp_path, lost):
    state = small("slow").state_dict()
    path = save(tmp_path / "file", {k: v for k, v in state.items() if not k.startswith(lost)})
    with pytest.raises(UserError, match=rf"(?s)lacks layers.*{lost[:2]}.*CHECKPOINT_ALLOW_PARTIAL"):
        start_from(path, small("slow"))
    assert_same(start_from(path, small("slow"), *ALLOW).state_dict(), state, but=lost)


def test_a_fast_pathway_may_be_new_only_after_an_image_network(tmp_path):
    state = small("slowfast").state_dict()
    slow = {name: value for name, value in state.items() if ".pathway1_" not in name}
    path = save(tmp_path / "file", slow)
    with pytest.raises(UserError, match="lacks layers"):
        start_from(path, small("slowfast"))
    model = start_from(path, small("slowfast"), "TRAIN.CHECKPOINT_INFLATE", True)
    assert all(torch.equal(model.state_dict()[name], value) for name, value in slow.items())


@pytest.mark.parametrize(
    ("pretraining", "finetuning", "size"),
    [
        ("masked/maskfeat_mvitv2_s", "masked/maskfeat_mvitv2_s_finetune", ["MVIT.EMBED_DIM", 8]),
        ("masked/mae_vit_b", "Kinetics/VIT_B_16x4_FT", ["MVIT.EMBED_DIM", 24]),
        ("Kinetics/SLOWFAST_8x8_R50", "AVA/SLOWFAST_32x2_R50_SHORT", ["RESNET.WIDTH_PER_GROUP", 8]),
    ],
)
def test_the_shipped_recipes_start_from_the_weights_they_are_meant_for(
    tmp_path, pretraining, finetuning, size
):
    source, model = (
        build_model(load_config(f"configs/{name}.yaml", size)) for name in (pretraining, finetuning)
    )
    start_from(save(tmp_path / "file", source.state_dict()), model)
    first_kernel = next(name for name, value in model.named_parameters() if value.dim() == 5)
    assert torch.equal(model.get_parameter(first_kernel), source.get_parameter(first_kernel))

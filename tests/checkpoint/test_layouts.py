"""Other libraries' weights, checked against those libraries' own networks."""

import pytest
import torch
import torchvision
from torchvision.models.resnet import Bottleneck

from slowvid.checkpoint import load_strict, read_weights
from slowvid.checkpoint.weights import initial_weights, load_initial_weights
from slowvid.config import load_config
from slowvid.models import build_model
from slowvid.utils.errors import UserError
from tests.checkpoint.support import save, scramble, start_from
from tests.support import ROOT, make_config

RECIPE = ROOT / "configs/finetune/imagenet_resnet18.yaml"
IMAGENET_INPUT = ("DATA.MEAN", [0.485, 0.456, 0.406], "DATA.STD", [0.229, 0.224, 0.225])


def resnet(arch, *overrides):
    name = "SlowFast" if arch == "slowfast" else "ResNet"
    keys = ("MODEL.MODEL_NAME", name, "MODEL.ARCH", arch, "MODEL.NUM_CLASSES", 3)
    return build_model(make_config(*keys, *overrides)).eval()


def image_maps(network, images):
    return torch.nn.Sequential(*list(network.children())[:-2]).eval()(images)


def still(images, frames):
    return images[:, :, None].repeat(1, 1, frames, 1, 1)


def assert_near(ours, theirs):
    assert theirs.abs().max() > 0
    assert (ours - theirs).abs().max() <= 1e-5 * theirs.abs().max()


@pytest.fixture(scope="module")
def shallow(tmp_path_factory):
    """A 2-D ResNet with two bottlenecks a stage, and its file."""
    torch.manual_seed(0)
    network = scramble(torchvision.models.ResNet(Bottleneck, [2, 2, 2, 2]))
    return network, save(tmp_path_factory.mktemp("imagenet") / "net.pth", network.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["torchvision", "timm/resnet50.a1_in1k"])
@torch.no_grad()
def test_inflated_resnet50_gives_the_2d_features_on_a_still_clip(source, tmp_path):
    network = scramble(torchvision.models.resnet50())
    if source == "torchvision":
        source = save(tmp_path / "resnet50.pth", network.state_dict())
    else:
        try:
            network.load_state_dict(read_weights(source))
        except UserError as error:
            if "cannot be reached" not in str(error):
                raise
            pytest.skip(str(error))
    images = torch.randn(1, 3, 64, 64)
    maps = start_from(source, resnet("i3d")).feature_maps([still(images, 40)])[0]
    assert_near(maps[:, :, 10], image_maps(network, images))
    assert not torch.allclose(maps[:, :, 0], maps[:, :, 10], atol=1e-2)


@torch.no_grad()
def test_slowfast_starts_with_the_2d_network_as_its_slow_pathway(shallow, caplog):
    network, path = shallow
    model = start_from(path, resnet("slowfast", "RESNET.DEPTH", 18, "SLOWFAST.ALPHA", 2))
    images = torch.randn(1, 3, 32, 32)
    slow, _ = model.feature_maps([still(images, 9), torch.randn(1, 3, 18, 32, 32)])
    assert_near(slow[:, :, 4], image_maps(network, images))
    assert "Not in the file, so left as initialised: s1.pathway1_stem, s1_fuse" in caplog.text


def test_an_imagenet_file_for_another_network_names_the_keys_that_fit(shallow):
    with pytest.raises(UserError, match=r"(?s)barely matches.*RESNET\.WIDTH_PER_GROUP 64"):
        start_from(shallow[1], resnet("slow", "RESNET.DEPTH", 18, "RESNET.WIDTH_PER_GROUP", 8))


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    torch.manual_seed(0)
    network = scramble(torchvision.models.resnet18())
    return network, save(tmp_path_factory.mktemp("imagenet") / "net.pth", network.state_dict())


@torch.no_grad()
def test_the_fine_tuning_recipe_starts_as_resnet18_on_pictures_plus_their_change(resnet18, caplog):
    network, path = resnet18
    cfg = load_config(RECIPE, ["TRAIN.CHECKPOINT_FILE_PATH", path, "MODEL.NUM_CLASSES", 2])
    model = build_model(cfg).eval()
    load_initial_weights(model, initial_weights(cfg), cfg)
    assert "Loaded 100.0%" in caplog.text and "WARNING" not in caplog.text
    # From the second frame on, a frame plus twice its change is `seen`, so pooling changes nothing.
    seen, offset = torch.randn(2, 1, 3, 32, 32)
    clips = torch.stack([seen + (2 / 3) ** time * offset for time in range(4)], dim=2)
    assert_near(model.feature_maps([clips])[0][:, :, 1], image_maps(network, seen))


def test_stem_taps_that_cannot_apply_are_refused(resnet18):
    with pytest.raises(UserError, match="odd count"):
        load_config(RECIPE, ["TRAIN.CHECKPOINT_STEM_TAPS", [-1, 1]])
    keys = ["TRAIN.CHECKPOINT_FILE_PATH", resnet18[1], "MODEL.NUM_CLASSES", 2, "MODEL.ARCH", "c2d"]
    cfg = load_config(RECIPE, keys)
    with pytest.raises(UserError, match="stem spans 3 frames"):
        load_initial_weights(build_model(cfg), initial_weights(cfg), cfg)


@pytest.mark.slow
@torch.no_grad()
def test_the_keys_that_an_error_names_give_resnet34(tmp_path):
    network = scramble(torchvision.models.resnet34())
    path = save(tmp_path / "net.pth", network.state_dict())
    with pytest.raises(UserError) as caught:
        start_from(path, resnet("2d", "RESNET.WIDTH_PER_GROUP", 8))
    keys = str(caught.value).rpartition("a ResNet with ")[2].rstrip(".").split()
    images = torch.randn(1, 3, 32, 32)
    maps = start_from(path, resnet("2d", *keys)).feature_maps([still(images, 1)])[0]
    assert_near(maps[:, :, 0], image_maps(network, images))


@pytest.mark.slow
def test_resnet18_starts_an_r3d(resnet18, caplog):
    network, path = resnet18
    model = build_model(make_config("MODEL.MODEL_NAME", "r3d_18", "MODEL.NUM_CLASSES", 3))
    start_from(path, model, *IMAGENET_INPUT)
    assert_near(model.layer3[1].conv2[0].weight.sum(2), network.layer3[1].conv2.weight)
    assert torch.equal(model.layer3[1].conv2[1].bias, network.layer3[1].bn2.bias)
    assert "Loaded 100.0%" in caplog.text and "WARNING" not in caplog.text


@pytest.mark.parametrize("name", ["r3d_18", pytest.param("r2plus1d_18", marks=pytest.mark.slow)])
@torch.no_grad()
def test_torchvisions_video_resnets_give_its_output(name):
    theirs = scramble(torchvision.models.get_model(name)).eval()
    keys = ("MODEL.MODEL_NAME", name, "MODEL.NUM_CLASSES", 400, "MODEL.HEAD_ACT", "none")
    ours = build_model(make_config(*keys)).eval()
    load_strict(ours, theirs.state_dict(), name)
    clips = torch.randn(1, 3, 4, 32, 32)
    assert_near(ours([clips]), theirs(clips))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recipe"), [("mvit_v1_b", "MVIT_B_16x4_CONV"), ("mvit_v2_s", "MVITv2_S_16x4")]
)
@torch.no_grad()
def test_torchvisions_mvits_give_its_output(name, recipe, monkeypatch):
    mvit = torchvision.models.video.mvit
    smaller = {"spatial_size": (64, 64), "temporal_size": 4}
    monkeypatch.setattr(mvit, "MViT", lambda full=mvit.MViT, **keys: full(**keys | smaller))
    theirs = scramble(torchvision.models.get_model(name)).eval()
    keys = ["DATA.TRAIN_CROP_SIZE", 64, "DATA.NUM_FRAMES", 4, "MODEL.HEAD_ACT", "none"]
    ours = build_model(load_config(ROOT / f"configs/Kinetics/{recipe}.yaml", keys)).eval()
    load_strict(ours, theirs.state_dict(), name)
    clips = torch.randn(1, 3, 4, 64, 64)
    assert_near(ours([clips]), theirs(clips))

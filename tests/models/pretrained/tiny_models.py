"""A tiny random model of each family, saved as its publisher would, with their features."""

import json
import string
from collections.abc import Callable
from typing import NamedTuple

import torch
from PIL import Image

SIZE, FRAMES = 32, 4
BLOCKS = {"hidden_size": 24, "intermediate_size": 32, "num_attention_heads": 2}
LAYERS = {**BLOCKS, "num_hidden_layers": 2, "initializer_range": 0.2}
VISION = {**LAYERS, "image_size": SIZE, "patch_size": 8}
LETTERS = [*string.ascii_lowercase, *(f"{it}</w>" for it in string.ascii_lowercase)]
TEXT = {**LAYERS, "vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "pad_token_id": 53}
CROPPING = {
    "size": {"shortest_edge": 37},
    "crop_size": {"height": SIZE, "width": SIZE},
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.3, 0.25],
}
SQUEEZING = {"size": {"height": SIZE, "width": SIZE}}
LABELS = {"id2label": {0: "walk", 1: "run", 2: "sit"}}


class Family(NamedTuple):
    #: Takes the `transformers` module, and returns the model and its processor.
    build: Callable
    #: Takes the model and N x T x 3 x H x W.
    features: Callable


def _frame_by_frame(function):
    return lambda model, x: function(model, x.flatten(0, 1)).unflatten(0, x.shape[:2]).mean(1)


def _xclip(t):
    fusion = {f"mit_{name}": value for name, value in BLOCKS.items()}
    vision = {**VISION, **fusion, "num_frames": FRAMES}
    config = t.XCLIPConfig(
        text_config=TEXT, vision_config=vision, projection_dim=24, prompt_layers=1, prompt_alpha=1.0
    )
    return t.XCLIPModel(config), t.VideoMAEImageProcessor(**CROPPING)


def _vjepa2(t):
    predictor = {"pred_hidden_size": 24, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}
    config = t.VJEPA2Config(**VISION, **predictor, crop_size=SIZE, frames_per_clip=FRAMES)
    return t.VJEPA2Model(config), t.VJEPA2VideoProcessor(crop_size=SIZE)


def _videoprism_config(t):
    depths = {"num_spatial_layers": 1, "num_temporal_layers": 1, "num_auxiliary_layers": 1}
    return t.VideoPrismVisionConfig(
        **BLOCKS, **depths, image_size=SIZE, num_frames=FRAMES, tubelet_size=[1, 8, 8]
    )


def _videoprism_processor(t):
    return t.LlavaOnevisionVideoProcessor(**SQUEEZING, do_normalize=False)


def _image_text(t, name, **options):
    config = getattr(t, f"{name}Config")(text_config=TEXT, vision_config=VISION, **options)
    return getattr(t, f"{name}Model")(config)


def _classifier(t, name, **options):
    config = getattr(t, f"{name}Config")(**VISION, **LABELS, num_frames=FRAMES, **options)
    return getattr(t, f"{name}ForVideoClassification")(config)


_image_features = _frame_by_frame(lambda model, x: model.get_image_features(x).pooler_output)
FAMILIES = {
    "xclip": Family(_xclip, lambda model, x: model.get_video_features(x).pooler_output),
    "vjepa2": Family(_vjepa2, lambda model, x: model.get_vision_features(x).mean(1)),
    "videomae": Family(
        lambda t: (_classifier(t, "VideoMAE"), t.VideoMAEImageProcessor(**CROPPING)),
        lambda model, x: model.videomae(x).last_hidden_state.mean(1),
    ),
    "timesformer": Family(
        lambda t: (_classifier(t, "Timesformer"), t.VideoMAEImageProcessor(**CROPPING)),
        lambda model, x: model.timesformer(x).last_hidden_state[:, 0],
    ),
    "vivit": Family(
        lambda t: (
            _classifier(t, "Vivit", tubelet_size=[2, 8, 8]),
            t.VivitImageProcessor(**CROPPING),
        ),
        lambda model, x: model.vivit(x).last_hidden_state[:, 0],
    ),
    "videoprism": Family(
        lambda t: (t.VideoPrismVisionModel(_videoprism_config(t)), _videoprism_processor(t)),
        lambda model, x: model(x).last_hidden_state.mean(1),
    ),
    "videoprism_lvt": Family(
        lambda t: (
            t.VideoPrismClipModel(
                t.VideoPrismConfig(vision_config=_videoprism_config(t), text_config=TEXT)
            ),
            _videoprism_processor(t),
        ),
        lambda model, x: model.get_video_features(x).pooler_output.flatten(1),
    ),
    "dinov2": Family(
        lambda t: (t.Dinov2Model(t.Dinov2Config(**VISION)), t.BitImageProcessor(**CROPPING)),
        _frame_by_frame(lambda model, x: model(x).pooler_output),
    ),
    "clip": Family(
        lambda t: (_image_text(t, "CLIP", projection_dim=16), t.CLIPImageProcessor(**CROPPING)),
        _image_features,
    ),
    "siglip": Family(
        lambda t: (_image_text(t, "Siglip"), t.SiglipImageProcessor(**SQUEEZING)), _image_features
    ),
}
NAMES = [*FAMILIES, "timm"]


def save(name, folder):
    """Return the publisher's model, and a function from uint8 T x H x W x 3 to its input."""
    torch.manual_seed(0)
    if name == "timm":
        return _save_timm(folder)
    import transformers

    model, processor = FAMILIES[name].build(transformers)
    for parameter in model.parameters():  # Some start at zero, and would hide a mistake.
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if hasattr(model, "text_model"):
        vocabulary = [*LETTERS, "<|startoftext|>", "<|endoftext|>"]
        numbers = {token: number for number, token in enumerate(vocabulary)}
        transformers.CLIPTokenizer(vocab=numbers, merges=[]).save_pretrained(folder)
    return model.eval(), lambda frames: pixels_of(processor, frames)


def tiny_detector(folder, names=("dog", "Person")):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.YolosConfig(
        **sizes,
        num_hidden_layers=1,
        image_size=[32, 32],
        num_detection_tokens=12,
        initializer_range=0.4,
        id2label=dict(enumerate(names)),
    )
    torch.manual_seed(0)
    model = transformers.YolosForObjectDetection(config)
    torch.nn.init.normal_(model.vit.embeddings.detection_tokens, std=10)
    model.save_pretrained(folder)
    size = {"shortest_edge": 32, "longest_edge": 48}
    transformers.YolosImageProcessor(size=size).save_pretrained(folder)
    return str(folder)


def pixels_of(processor, frames):
    [pixels] = processor(list(frames), return_tensors="pt").values()
    return pixels.reshape(1, len(frames), *pixels.shape[-3:])


def timm_pixels(model, frames):
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(Image.fromarray(frame)) for frame in frames])[None]


def features_of(name, model, pixels):
    def before_classifier(model, x):
        return model.forward_head(model.forward_features(x), pre_logits=True)

    function = _frame_by_frame(before_classifier) if name == "timm" else FAMILIES[name].features
    with torch.no_grad():
        return function(model, pixels)


def _save_timm(folder):
    import safetensors.torch
    import timm

    own = {"input_size": [3, SIZE, SIZE], "crop_pct": 0.85, "interpolation": "bicubic"}
    model = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=own)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    config = {"architecture": "test_resnet", "num_classes": 3, "label_names": ["a", "b", "c"]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": model.pretrained_cfg})
    )
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model.eval(), lambda frames: timm_pixels(model, frames)

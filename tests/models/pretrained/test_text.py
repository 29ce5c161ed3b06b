"""SigLIP's text encoder, with tokenizers of the kinds that its published models have."""

import json
import shutil
import string

import pytest
import torch

from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.models.pretrained.tiny_models import SIZE, SQUEEZING, TEXT, VISION

SENTENCES = ["A Dog runs", "ice hockey"]


def save_sentencepiece_tokenizer(folder):
    import sentencepiece
    import transformers

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([string.ascii_lowercase, "a dog"]),
        model_prefix=str(folder / "spiece"),
        model_type="char",
        minloglevel=2,
    )
    transformers.SiglipTokenizer(str(folder / "spiece.model")).save_pretrained(folder)


def save_gemma_tokenizer(folder):
    """It tells capitals from small letters, as that of SigLIP 2 does."""
    import tokenizers

    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    model = tokenizers.models.BPE(vocabulary, [], unk_token="<unk>")
    tokenizers.Tokenizer(model).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "GemmaTokenizer", "padding_side": "right"}
    settings["model_input_names"] = ["input_ids"]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize("positions", [16, 64])
@pytest.mark.parametrize("save_tokenizer", [save_sentencepiece_tokenizer, save_gemma_tokenizer])
def test_siglip_reads_text_as_in_its_training(tmp_path, save_tokenizer, positions):
    import transformers

    torch.manual_seed(0)
    text_config = TEXT | {"vocab_size": 64, "max_position_embeddings": positions}
    config = transformers.SiglipConfig(text_config=text_config, vision_config=VISION)
    model = transformers.SiglipModel(config).eval()
    model.logit_bias.data.fill_(-2)
    model.save_pretrained(tmp_path)
    transformers.SiglipImageProcessor(**SQUEEZING).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    frames = torch.randn(2, 3, SIZE, SIZE)
    lowered = [sentence.lower() for sentence in SENTENCES]
    tokens = tokenizer(lowered, padding="max_length", max_length=positions, return_tensors="pt")
    expected = model(**tokens, pixel_values=frames).logits_per_image.sigmoid()
    keys = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", SENTENCES, "MODEL.HEAD_ACT", "sigmoid"]
    ours = load_trained(str(tmp_path), overrides=keys).net([frames[:, :, None]])
    torch.testing.assert_close(ours, expected)


def test_a_folder_without_its_tokenizer_reads_no_text(tiny, tmp_path):
    without_tokenizer = shutil.ignore_patterns("tokenizer*", "vocab*")
    folder = shutil.copytree(tiny("clip").folder, tmp_path / "clip", ignore=without_tokenizer)
    with pytest.raises(UserError, match="saved without its tokenizer"):
        load_backbone(find_source(str(folder))).embed_text(SENTENCES)

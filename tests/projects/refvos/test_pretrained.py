"""BERT through transformers, and published weights where they can be downloaded."""

import pytest
import torch
from slowvid.projects.refvos import load_model
from slowvid.projects.refvos.modeling.resnet import ResNetStages
from slowvid.projects.refvos.modeling.text import Bert
from slowvid.projects.refvos.weights import load_resnet

from slowvid.checkpoint.sources import locate
from slowvid.utils.errors import UserError
from tests.projects.refvos.support import TINY
from tests.support import records, run_here

pytestmark = pytest.mark.slow

BERT = "google-bert/bert-base-uncased"


def downloaded(name):
    try:
        locate(name)
    except UserError as error:
        if "cannot be reached" not in str(error):
            raise
        pytest.skip(str(error))
    return name


def test_the_real_bert():
    transformers = pytest.importorskip("transformers")
    ours = Bert(downloaded(BERT), 20).eval()
    ours.load_pretrained()
    sentences = ["The Café's dog, skateboarding.\n", "a " * 30]
    ids, is_token = ours.tokenize(sentences)
    tokens = " ".join(ours.tokenizer.convert_ids_to_tokens(ids[0][is_token[0]].tolist()))
    assert tokens == "[CLS] the cafe ' s dog , skate ##boarding . [SEP]"
    assert ids.shape == (2, 20) and ids[0, -1] == 0 and ids[1, -1] == ours.tokenizer.sep_token_id
    theirs = transformers.BertModel.from_pretrained(BERT)
    with torch.no_grad():
        expected = theirs(input_ids=ids[:1, :11]).last_hidden_state
        torch.testing.assert_close(ours(sentences)[0][:1, :11], expected, rtol=0, atol=1e-4)


def test_real_imagenet_weights():
    resnet = ResNetStages(18, 64, "first_conv")
    load_resnet(resnet, downloaded("timm/resnet18.a1_in1k"))
    assert resnet.layer4[1].bn2.num_batches_tracked > 1000


def test_berts_weights_are_read_only_at_a_fresh_start(tmp_path):
    transformers = pytest.importorskip("transformers")
    folder, out = tmp_path / "bert", tmp_path / "out"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "red", "left"]
    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    start = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **size))
    start.save_pretrained(folder)
    with pytest.raises(UserError, match=r"vocab\.txt"):
        Bert(str(folder), 20)
    (folder / "vocab.txt").write_text("\n".join(words))

    options = ["REFVOS.MODEL.TEXT.ENCODER", "bert", "REFVOS.MODEL.TEXT.BERT_PATH", folder]
    run_here(TINY, out, *options, "SOLVER.MAX_ITER", 1, "TEST.ENABLE", False)
    (folder / "model.safetensors").unlink()
    run_here(TINY, out, *options, "SOLVER.MAX_ITER", 2)
    moved = folder.rename(tmp_path / "moved")
    trained = load_model(records(out, "test_final")[0]["checkpoint"], str(moved))[0].text
    assert trained.tokenize(["The RED disc"])[0][0, :6].tolist() == [2, 5, 6, 1, 3, 0]
    before = start.state_dict()
    changed = [k for k, v in trained.bert.state_dict().items() if not v.equal(before[k])]
    assert changed and all(name.startswith("encoder.") for name in changed)

import pytest
import torch

from slowvid.config import default_config
from slowvid.models import build_model
from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from slowvid.runtime.text import embed_sentences
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError

SENTENCES = ["a fight", "a game"]


def test_stored_prompts_give_the_scores_of_prompts_embedded_in_each_call(tiny):
    options = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", SENTENCES]
    trained = load_trained(str(tiny("clip").folder), overrides=options)
    assert not hasattr(trained.net.backbone.model, "text_model")
    size = trained.cfg.DATA.TEST_CROP_SIZE
    pathways = [torch.randn(2, 3, 2, size, size)]
    torch.testing.assert_close(trained.net(pathways), build_model(trained.cfg).eval()(pathways))


def test_embeddings_that_are_not_finite_are_refused(tiny):
    backbone = load_backbone(find_source(str(tiny("clip").folder)))
    backbone.model.text_projection.weight.data.fill_(torch.inf)
    with pytest.raises(UserError, match="the text encoder are not finite"):
        embed_sentences(backbone, SENTENCES, default_config())

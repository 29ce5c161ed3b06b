"""Text encoders: from sentences to a vector for each token."""

import os
import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.checkpoint import hub_name, load_strict, locate, read_weights
from slowvid.utils.errors import UserError

from ..data.lists import read_json_object
from ..extras import require

_PAD, _CLS, _SEP = range(3)
_WORD_BUCKETS = 4096
# A config.json can also name code to fetch, so only these entries are taken from it.
_BERT_SETTINGS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "max_position_embeddings",
    "type_vocab_size",
    "layer_norm_eps",
    "pad_token_id",
)


class TextEncoder(nn.Module):
    width: int

    def tokenize(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return N x L token ids that start with [CLS], and which of them are not padding."""
        raise NotImplementedError

    def encode(self, ids: Tensor, is_token: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return N x L x width vectors, and N x L flags that are false for padding."""
        device = next(self.parameters()).device
        ids, is_token = self.tokenize(sentences)
        if device.type == "cuda":  # A copy from unpinned memory would wait for the GPU.
            ids, is_token = ids.pin_memory(), is_token.pin_memory()
        ids, is_token = ids.to(device, non_blocking=True), is_token.to(device, non_blocking=True)
        return self.encode(ids, is_token), is_token


class Bert(TextEncoder):
    """`source` is a Hugging Face name or a folder. Only `load_pretrained` reads its weights."""

    def __init__(self, source: str, max_tokens: int) -> None:
        super().__init__()
        # Its threads gain nothing on a few sentences, and it warns whenever a loader forks.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        transformers = require("transformers", "BERT")
        self.source, self.max_tokens = os.path.expanduser(source), max_tokens
        config = transformers.BertConfig(**_bert_settings(self.source))
        if max_tokens > config.max_position_embeddings:
            raise UserError(
                f"{source} takes {config.max_position_embeddings} tokens at most. "
                "Lower REFVOS.MODEL.TEXT.MAX_TOKENS."
            )
        self.tokenizer = _bert_tokenizer(transformers, self.source, config.vocab_size)
        self.width = config.hidden_size
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.bert.embeddings.requires_grad_(False)

    def load_pretrained(self) -> None:
        wanted, weights = self.bert.state_dict().keys(), {}
        for name, value in read_weights(self.source).items():
            # Google's files keep TensorFlow's names for the parameters of layer norms.
            name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            if (name := name.removeprefix("bert.")) in wanted:
                weights[name] = value
        load_strict(self.bert, weights, self.source)

    @torch.compiler.disable
    def tokenize(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        tokens = self.tokenizer(
            list(sentences), padding="max_length", truncation=True, max_length=self.max_tokens
        )
        return torch.tensor(tokens["input_ids"]), torch.tensor(tokens["attention_mask"]).bool()

    def encode(self, ids: Tensor, is_token: Tensor) -> Tensor:
        return self.bert(input_ids=ids, attention_mask=is_token).last_hidden_state


class SmallEncoder(TextEncoder):
    """Learns from nothing. Words are hashed to their ids, so there is no vocabulary to keep."""

    def __init__(self, width: int, layers: int, heads: int, max_tokens: int) -> None:
        super().__init__()
        self.width, self.max_tokens = width, max_tokens
        self.words = nn.Embedding(_WORD_BUCKETS, width)
        self.positions = nn.Parameter(0.1 * torch.randn(max_tokens, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0.0, batch_first=True)
            for _ in range(layers)
        )
        with torch.no_grad():
            self.words.weight[_CLS] = 0  # Its output then depends on the words from the start.

    @torch.compiler.disable
    def tokenize(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        rows = []
        for sentence in sentences:
            letters = unicodedata.normalize("NFKD", sentence.casefold())
            plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
            words = re.findall(r"\w+", plain)[: self.max_tokens - 2]
            ids = [_SEP + 1 + zlib.crc32(w.encode()) % (_WORD_BUCKETS - _SEP - 1) for w in words]
            rows.append([_CLS, *ids, _SEP] + [_PAD] * (self.max_tokens - 2 - len(ids)))
        table = torch.tensor(rows)
        return table, table != _PAD

    def encode(self, ids: Tensor, is_token: Tensor) -> Tensor:
        x = self.words(ids) + self.positions
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=~is_token)
        return x


def _bert_settings(source: str) -> dict[str, Any]:
    if os.path.isdir(source):
        path = os.path.join(source, "config.json")
    elif "://" not in source and (hub := hub_name(source)) and hub.file is None:
        path = locate(f"hf://{source}/config.json")
    else:
        raise UserError(
            f"REFVOS.MODEL.TEXT.BERT_PATH is {source!r}, which is neither a folder nor a Hugging "
            "Face name such as google-bert/bert-base-uncased."
        )
    settings = read_json_object(path)
    if (kind := settings.get("model_type", "bert")) != "bert":
        raise UserError(f"{source} is a {kind} model. REFVOS.MODEL.TEXT.BERT_PATH needs a BERT.")
    return {key: settings[key] for key in _BERT_SETTINGS if key in settings}


def _bert_tokenizer(transformers: Any, source: str, vocabulary_size: int) -> Any:
    advice = "It needs the vocab.txt or tokenizer.json that belongs to the model."
    hub = None if os.path.isdir(source) else hub_name(source)
    name, revision = (hub.repository, hub.revision) if hub else (source, None)
    try:
        tokenizer = transformers.BertTokenizer.from_pretrained(name, revision=revision or "main")
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot load the tokenizer of {source} ({error}). {advice}") from None
    # Without its files, transformers makes a tokenizer that knows only the special tokens.
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= vocabulary_size:
        raise UserError(f"The tokenizer of {source} has {len(tokenizer)} tokens. {advice}")
    return tokenizer

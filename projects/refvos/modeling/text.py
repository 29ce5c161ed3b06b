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

# The token ids of `SmallEncoder`: three special tokens, and then the hash buckets of words.
_PAD, _CLS, _SEP = 0, 1, 2
_FIRST_WORD_ID = 3
_VOCABULARY_SIZE = 4096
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
    """Base class of the text encoders. `width` is the size of their output vectors."""

    width: int

    def tokenize(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return N x L token ids that start with [CLS], and a mask that is false for padding."""
        raise NotImplementedError

    def encode(self, ids: Tensor, is_token: Tensor) -> Tensor:
        """Map the result of `tokenize` to a vector for each token, N x L x width."""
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
    """BERT, with frozen embeddings. `source` is a Hugging Face name or a folder.

    The constructor reads its config and vocabulary. Only `load_pretrained` reads its weights.
    """

    def __init__(self, source: str, max_tokens: int) -> None:
        super().__init__()
        # The tokenizer's threads gain nothing on a few sentences, and warn whenever a loader forks.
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
            name = name.removeprefix("bert.")
            if name in wanted:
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
    """A small transformer, trained from scratch. It hashes words, and so needs no vocabulary."""

    def __init__(self, width: int, layers: int, heads: int, max_tokens: int) -> None:
        super().__init__()
        self.width, self.max_tokens = width, max_tokens
        self.words = nn.Embedding(_VOCABULARY_SIZE, width)
        self.positions = nn.Parameter(0.1 * torch.randn(max_tokens, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0.0, batch_first=True)
            for _ in range(layers)
        )
        with torch.no_grad():
            # With a zero embedding, the output at [CLS] depends on the words from the first step.
            self.words.weight[_CLS] = 0

    @torch.compiler.disable
    def tokenize(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        rows = []
        max_words = self.max_tokens - 2  # [CLS] and [SEP] take two places.
        for sentence in sentences:
            letters = unicodedata.normalize("NFKD", sentence.casefold())
            unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
            word_ids = [_word_id(word) for word in re.findall(r"\w+", unaccented)[:max_words]]
            padding = [_PAD] * (max_words - len(word_ids))
            rows.append([_CLS, *word_ids, _SEP, *padding])
        ids = torch.tensor(rows)
        return ids, ids != _PAD

    def encode(self, ids: Tensor, is_token: Tensor) -> Tensor:
        x = self.words(ids) + self.positions
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=~is_token)
        return x


def _word_id(word: str) -> int:
    num_buckets = _VOCABULARY_SIZE - _FIRST_WORD_ID
    return _FIRST_WORD_ID + zlib.crc32(word.encode()) % num_buckets


def _bert_settings(source: str) -> dict[str, Any]:
    """Read the architecture from the config.json of a folder or a Hugging Face repository."""
    if os.path.isdir(source):
        path = os.path.join(source, "config.json")
    elif _is_hub_repository(source):
        path = locate(f"hf://{source}/config.json")
    else:
        raise UserError(
            f"REFVOS.MODEL.TEXT.BERT_PATH is {source!r}, which is neither a folder nor a Hugging "
            "Face name such as google-bert/bert-base-uncased."
        )
    settings = read_json_object(path)
    kind = settings.get("model_type", "bert")
    if kind != "bert":
        raise UserError(f"{source} is a {kind} model. REFVOS.MODEL.TEXT.BERT_PATH needs a BERT.")
    return {key: settings[key] for key in _BERT_SETTINGS if key in settings}


def _is_hub_repository(source: str) -> bool:
    """Tell whether `source` names a whole Hugging Face repository, rather than a URL or a file."""
    if "://" in source:
        return False
    hub = hub_name(source)
    return hub is not None and hub.file is None


def _bert_tokenizer(transformers: Any, source: str, vocabulary_size: int) -> Any:
    """Load BERT's tokenizer, and check that it fits a model with `vocabulary_size` embeddings."""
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

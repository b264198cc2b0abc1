"""The model's own tokenizer, with the length limit that its files give."""

import hashlib
import os
from itertools import groupby
from typing import Any

from corert.columns.batch import BadRowError
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles

_CHARACTERS_PER_TOKEN = 16
"""A guess at an upper bound. A text for which it proves too low is tokenised whole."""
_NO_LIMIT = 1_000_000
"""transformers writes a huge number where a tokenizer has no limit."""
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def has_tokenizer(files: ModelFiles) -> bool:
    return any(map(files.path, ("tokenizer.json", "vocab.txt")))


class TextEncoder:
    """Token and segment ids for texts, or for pairs of them, cut as the tokenizer would cut them.

    The cutting is done here because the tokenizer also builds every overflowing window, which for
    a long pair takes quadratic memory.
    """

    def __init__(self, files: ModelFiles, texts_per_row: int, limit: int | None) -> None:
        # Each worker tokenises its own rows, on its own core.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self._tokenizer, self.digest = _load(files)
        config = files.settings("tokenizer_config.json")
        self.padding_id = self._padding_id(config.get("pad_token"))
        self._keep_end = config.get("truncation_side") == "left"
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._template = self._learn_template(texts_per_row)
        special = sum(len(ids) for text, ids, _ in self._template if text is None)
        if limit is not None and limit < special + texts_per_row:
            raise RefusedError(f"--max-length must be at least {special + texts_per_row} tokens.")
        self._room = None if limit is None else limit - special

    def encode(
        self, rows: list[tuple[str, ...]]
    ) -> tuple[list[int], list[int], list[int], list[int]]:
        """The token ids and segment ids end to end, each row's length, and which rows were cut."""
        tokens: list[int] = []
        segments: list[int] = []
        lengths, cut = [], []
        if len(rows[0]) == 1:
            sides = [self._tokenize_starts([row[0] for row in rows])]
        else:
            sides = [self._tokenize(list(texts)) for texts in zip(*rows, strict=True)]
        for row, texts in enumerate(zip(*sides, strict=True)):
            if self._room is not None and sum(map(len, texts)) > self._room:
                texts = self._cut(texts, self._room)
                cut.append(row)
            start = len(tokens)
            for text, special, segment in self._template:
                ids = special if text is None else texts[text]
                tokens += ids
                segments += [segment] * len(ids)
            lengths.append(len(tokens) - start)
        return tokens, segments, lengths, cut

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        try:
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:
            raise BadRowError(f"The tokenizer failed: {error}") from None
        return [encoding.ids for encoding in encodings]

    def _tokenize_starts(self, texts: list[str]) -> list[list[int]]:
        """Reads only the start of a long text, where that yields far more tokens than are kept."""
        if self._room is None or self._keep_end:
            return self._tokenize(texts)
        enough = 2 * self._room + 256
        characters = enough * _CHARACTERS_PER_TOKEN
        tokenized = self._tokenize([text[:characters] for text in texts])
        for row, text in enumerate(texts):
            if len(text) > characters and len(tokenized[row]) < enough:
                tokenized[row] = self._tokenize([text])[0]
        return tokenized

    def _cut(self, texts: tuple[list[int], ...], room: int) -> tuple[list[int], ...]:
        """A pair loses from its longer text first."""
        sizes = [room]
        if len(texts) == 2:
            shorter = min(*map(len, texts), room // 2)
            sizes = [shorter, room - shorter]
            if len(texts[0]) > len(texts[1]):
                sizes.reverse()
        return tuple(
            ids[len(ids) - size :] if self._keep_end else ids[:size]
            for ids, size in zip(texts, sizes, strict=True)
        )

    def _learn_template(self, texts_per_row: int) -> list[tuple[int | None, list[int], int]]:
        """A row's layout, in pieces: which text (None for special tokens), its ids, its segment."""
        probe = self._tokenizer.encode(*["a"] * texts_per_row)
        places = zip(probe.sequence_ids, probe.type_ids, probe.ids, strict=True)
        template = [
            (text, [place[2] for place in piece], segment)
            for (text, segment), piece in groupby(places, lambda place: place[:2])
        ]
        if sorted(text for text, _, _ in template if text is not None) != [0, 1][:texts_per_row]:
            raise ModelError("The model's tokenizer drops plain text. Check its tokenizer.json.")
        return template

    def _padding_id(self, token: Any) -> int:
        if self._tokenizer.padding:
            return self._tokenizer.padding["pad_id"]
        token = token.get("content") if isinstance(token, dict) else token
        return self._tokenizer.token_to_id(token or "[PAD]") or 0


def usual_limit(files: ModelFiles) -> int | None:
    """The length that the model's own library cuts to. tokenizer.json's is often a leftover."""
    stated = files.settings("sentence_bert_config.json").get("max_seq_length") or files.settings(
        "tokenizer_config.json"
    ).get("model_max_length")
    limits = filter(None, (stated, position_limit(files)))
    return min((int(limit) for limit in limits if limit < _NO_LIMIT), default=None)


def position_limit(files: ModelFiles) -> int | None:
    config = files.settings("config.json")
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if not isinstance(positions, int) or positions < 1:
        return None
    return positions - 2 * (config.get("model_type") in _OFFSET_POSITIONS)


def _load(files: ModelFiles) -> tuple[Any, str]:
    import tokenizers

    path = files.path("tokenizer.json") or files.path("vocab.txt")
    assert path is not None
    config = files.settings("tokenizer_config.json")
    try:
        content = path.read_bytes()
        if path.suffix == ".json":
            return tokenizers.Tokenizer.from_buffer(content), hashlib.sha256(content).hexdigest()
        if "do_lower_case" not in config:
            raise ValueError("tokenizer_config.json does not say whether to do_lower_case")
        saved = tokenizers.BertWordPieceTokenizer(
            str(path),
            lowercase=config["do_lower_case"],
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        ).to_str()
        return tokenizers.Tokenizer.from_str(saved), hashlib.sha256(saved.encode()).hexdigest()
    except Exception as error:
        raise ModelError(f"{path} cannot be loaded as a tokenizer: {error}.") from None

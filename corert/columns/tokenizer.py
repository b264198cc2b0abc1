"""The model's own tokenizer, with the length limit that its files give."""

import hashlib
import os
from itertools import groupby
from typing import Any

from corert.columns.batch import BadRowError
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.models.sentence import TextSettings

_CHARACTERS_PER_TOKEN = 16
"""A guess at an upper bound. A text for which it proves too low is tokenised whole."""
_SETTINGS = (
    *("do_lower_case", "strip_accents", "keep_accents", "tokenize_chinese_chars", "legacy"),
    *("add_prefix_space", "split_by_punct", "added_tokens_decoder", "model_input_names"),
)


def has_tokenizer(files: ModelFiles) -> bool:
    return any(map(files.path, ("tokenizer.json", "vocab.txt")))


class TextEncoder:
    """Token and segment ids for texts, or for pairs of them, cut as the tokenizer would cut them.

    The cutting is done here because the tokenizer also builds every overflowing window, which for
    a long pair takes quadratic memory.
    """

    def __init__(
        self,
        files: ModelFiles,
        texts_per_row: int,
        limit: int | None,
        as_written: bool = False,
        text: TextSettings | None = None,
    ) -> None:
        """With `as_written`, tokenizer.json counts and not what transformers would make of it."""
        from corert.columns import tokenizer_classes as classes

        # Each worker tokenises its own rows, on its own core.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        written, self.digest = _load(files, classes.family(files))
        self._tokenizer = written
        config = files.settings("tokenizer_config.json")
        side, self._segmented = config.get("truncation_side"), True
        self.padding_id = (written.padding or {}).get("pad_id")
        self.pads_left = False
        self.settings: dict[str, Any] = {}
        """What the other files say about the tokens."""
        if not as_written:
            config = classes.tokenizer_config(files)
            try:
                self._tokenizer = classes.as_transformers_builds(written, files)
            except (TypeError, ValueError, KeyError, AttributeError) as error:
                raise ModelError(
                    f"{files.folder} has malformed tokenizer settings ({error!r}). Mend them."
                ) from None
            if text and text.lower_case:
                classes.lower_first(self._tokenizer)
            side = (text and text.truncation_side) or side
            side = side or (written.truncation or {}).get("direction")
            self._segmented = classes.gives_input(files, "token_type_ids")
            padding = config.get("padding_side") or (written.padding or {}).get("direction")
            self.pads_left = padding == "left"
            self.padding_id = None if config.get("pad_token") else self.padding_id
            self.settings = {key: config[key] for key in sorted(config) if _shapes_tokens(key)}
            self.settings |= {"class": classes.class_name(files), "truncation_side": side}
            self.settings["added_tokens"] = files.settings("added_tokens.json")
        if self.padding_id is None:
            padding = classes.content(config.get("pad_token")) or "[PAD]"
            self.padding_id = self._tokenizer.token_to_id(padding) or 0
        self._keep_end = side == "left"
        self._split_special = self._tokenizer.encode_special_tokens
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

    def prefix_tokens(self, prefix: str) -> int:
        """How many of a row's first tokens sentence-transformers takes for its prompt's."""
        ids = self._tokenizer.encode(prefix).ids
        last = self._tokenizer.get_added_tokens_decoder().get(ids[-1]) if ids else None
        cut = 0 if self._room is None else max(len(self._tokenize([prefix])[0]) - self._room, 0)
        return len(ids) - cut - bool(last and last.special)

    def added_words(self) -> list[str]:
        tokens = self._tokenizer.get_added_tokens_decoder().values()
        return [token.content for token in tokens if not token.special]

    def behaviour(self, text: str, with_segments: bool) -> object:
        """Equal for two encoders that treat this text alike, even where it has unknown words."""
        normalizer = self._tokenizer.normalizer
        template = [piece if with_segments else piece[:2] for piece in self._template]
        normal = normalizer.normalize_str(text) if normalizer else text
        layout = [(side, ids if side is None else None, *rest) for side, ids, *rest in template]
        return normal.split(), self._tokenize([text]), layout, self._keep_end

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A tokenizer's pickle leaves this setting out."""
        vars(self).update(state)
        self._tokenizer.encode_special_tokens = self._split_special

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
            (text, [place[2] for place in piece], segment * self._segmented)
            for (text, segment), piece in groupby(places, lambda place: place[:2])
        ]
        if sorted(text for text, _, _ in template if text is not None) != [0, 1][:texts_per_row]:
            raise ModelError("The model's tokenizer drops plain text. Check its tokenizer.json.")
        return template


def _shapes_tokens(key: str) -> bool:
    return key in _SETTINGS or key.endswith(("_token", "_tokens"))


def _load(files: ModelFiles, family: str) -> tuple[Any, str]:
    import tokenizers

    path = files.path("tokenizer.json") or files.path("vocab.txt")
    assert path is not None
    config = files.settings("tokenizer_config.json")
    try:
        content = path.read_bytes()
        if path.suffix == ".json":
            return tokenizers.Tokenizer.from_buffer(content), hashlib.sha256(content).hexdigest()
        if family not in ("", "Bert"):
            raise ValueError(f"a {family}Tokenizer needs its tokenizer.json")
        if "do_lower_case" not in config and not family:
            raise ValueError("tokenizer_config.json does not say whether to do_lower_case")
        saved = tokenizers.BertWordPieceTokenizer(
            str(path),
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        ).to_str()
        return tokenizers.Tokenizer.from_str(saved), hashlib.sha256(saved.encode()).hexdigest()
    except Exception as error:
        raise ModelError(f"{path} cannot be loaded as a tokenizer: {error}.") from None

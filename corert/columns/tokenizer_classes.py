"""Builds a tokenizer as transformers does from tokenizer.json and tokenizer_config.json.

For a class of its own, transformers takes the vocabulary from tokenizer.json and makes the other
steps anew from tokenizer_config.json and that class's defaults. For its generic class it takes
tokenizer.json as it is.
"""

import base64
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from corert.errors import ModelError
from corert.models import ModelFiles
from corert.models.architecture import model_type

Config = dict[str, Any]

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_GENERIC = ("PreTrained", "TokenizersBackend")
_WITHOUT_SEGMENTS = (*_GENERIC, "DistilBert", "Albert", "MPNet", "Roberta", "XLMRoberta")
_SAME_AS = {
    "Bert": ("DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert", "LayoutLM"),
    "Roberta": ("Bart", "Longformer"),
}
_BY_MODEL_TYPE = {
    "Bert": ("bert", "convbert", "distilbert", "electra", "ernie", "mobilebert", "nomic_bert"),
    "Roberta": ("roberta", "roberta-prelayernorm", "bart", "longformer", "data2vec-text"),
    "XLMRoberta": ("xlm-roberta", "xmod", "gte"),
    "MPNet": ("mpnet",),
    "Albert": ("albert",),
    "Camembert": ("camembert",),
    "Deberta": ("deberta",),
    "DebertaV2": ("deberta-v2",),
    "GPT2": ("gpt2", "gpt_neo", "gptj", "opt"),
    "T5": ("t5", "mt5"),
}
# transformers passes over the class that these models' files name.
_OVERRULED = {"modernbert": "TokenizersBackend", "qwen2": "Qwen2", "siglip2": "Siglip2"}


def class_name(files: ModelFiles) -> str:
    """Without `Tokenizer` and `Fast`. Empty where the files imply none."""
    kind = model_type(files)
    configs = (files.settings(name) for name in ("tokenizer_config.json", "config.json"))
    named = next(filter(None, (config.get("tokenizer_class") for config in configs)), None)
    usual = next((name for name, kinds in _BY_MODEL_TYPE.items() if kind in kinds), "")
    if not files.source_digest:  # An export's tokenizer has been built by transformers already.
        named = _OVERRULED.get(kind, named)
    return str(named or usual).removesuffix("Fast").removesuffix("Tokenizer")


def family(files: ModelFiles) -> str:
    name = class_name(files)
    return next((same for same, names in _SAME_AS.items() if name in names), name)


def gives_input(files: ModelFiles, name: str) -> bool:
    """Whether transformers feeds the model token_type_ids or attention_mask."""
    if names := files.settings("tokenizer_config.json").get("model_input_names"):
        return name in names
    return name != "token_type_ids" or class_name(files) not in _WITHOUT_SEGMENTS


def tokenizer_config(files: ModelFiles) -> Config:
    """Files from before `added_tokens_decoder` keep the special tokens apart."""
    config = files.settings("tokenizer_config.json")
    if "added_tokens_decoder" in config:
        return config
    return config | files.settings("special_tokens_map.json")


def as_transformers_builds(written: Tokenizer, files: ModelFiles) -> Tokenizer:
    config, name = tokenizer_config(files), family(files)
    known = _CLASSES.get(name)
    tokenizer, model = written, written.model
    if name == "Bert" and config.get("tokenizer_class") and isinstance(model, models.WordLevel):
        model = models.WordPiece(written.get_vocab(with_added_tokens=False))
    if known and type(model).__name__ == known.model:
        config = {f"{role}_token": token for role, token in known.tokens.items()} | config
        tokenizer = Tokenizer(model)
        tokenizer.post_processor = written.post_processor
        known.steps(tokenizer, written, config)
    elif name and name not in _GENERIC:
        known = None
        _check_agreement(written, config, name)
    tokenizer.add_tokens(_added_tokens(written, config, files))
    if known and known.template:
        _set_template(tokenizer, config, *known.template)
    tokenizer.encode_special_tokens = bool(config.get("split_special_tokens"))
    return tokenizer


def lower_first(tokenizer: Tokenizer) -> None:
    steps = [normalizers.Lowercase(), tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])


def content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _added_tokens(written: Tokenizer, config: Config, files: ModelFiles) -> list[AddedToken]:
    """In the order of their ids, and then the special tokens that are not among them."""

    def made(token: Any, **usual: bool) -> AddedToken:
        flags = {key: token[key] for key in _FLAGS if key in token} if type(token) is dict else {}
        return AddedToken(content(token), **usual | flags)

    special = [value for key, value in config.items() if key.endswith("_token")]
    more = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    special += more.values() if isinstance(more, dict) else more
    named = {content(token): token for token in special if isinstance(token, str | dict)}
    if "added_tokens_decoder" in config:
        by_id = {int(id): made(token) for id, token in config["added_tokens_decoder"].items()}
    else:
        by_id = {
            id: AddedToken(text, special=text in named)
            for text, id in files.settings("added_tokens.json").items()
        } | (written.get_added_tokens_decoder() if files.path("tokenizer.json") else {})
    tokens = [by_id[id] for id in sorted(by_id)]
    present = {token.content for token in tokens}
    if family(files) not in _CLASSES:
        present.update(token.content for token in written.get_added_tokens_decoder().values())
    return tokens + [made(named[text], special=True) for text in named if text not in present]


def _set_template(tokenizer: Tokenizer, config: Config, single: str, pair: str) -> None:
    """In a template, cls, sep, bos and eos stand for the special tokens of those roles."""
    roles = {piece.partition(":")[0] for piece in pair.split() if piece[0] != "$"}
    ids = [(role, tokenizer.token_to_id(content(config[f"{role}_token"]))) for role in roles]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, ids)


def _check_agreement(written: Tokenizer, config: Config, name: str) -> None:
    """What a class that corert does not know makes of a disagreement cannot be told."""
    lowers = written.normalizer is not None and written.normalizer.normalize_str("A") == "a"
    splitting = _steps(written.pre_tokenizer, "pretokenizers")
    spaces = [step["add_prefix_space"] for step in splitting if step["type"] == "ByteLevel"]
    in_file = {"do_lower_case": lowers, "add_prefix_space": spaces[0] if spaces else None}
    for key, value in in_file.items():
        if None not in (value, config.get(key)) and config[key] != value:
            raise ModelError(
                f"tokenizer_config.json and tokenizer.json disagree on {key}, and corert does not "
                f"know which {name}Tokenizer follows. Load the tokenizer with transformers, and "
                "save it again."
            )


def _steps(step: Any, members: str) -> list[Config]:
    state: Any = (
        {"type": "Sequence", members: []} if step is None else json.loads(step.__getstate__())
    )
    return state[members] if state["type"] == "Sequence" else [state]


def _precompiled(written: Tokenizer) -> list[Any]:
    """SentencePiece's own normalisation, if the file has it."""
    steps = [s for s in _steps(written.normalizer, "normalizers") if s["type"] == "Precompiled"]
    return [normalizers.Precompiled(base64.b64decode(s["precompiled_charsmap"])) for s in steps[:1]]


def _word_pieces(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    tokenizer.model.unk_token = content(config["unk_token"])
    tokenizer.model.continuing_subword_prefix = "##"
    tokenizer.model.max_input_chars_per_word = 100
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()


def _bytes(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    space = bool(config.get("add_prefix_space"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)


def _composed_bytes(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    tokenizer.normalizer = normalizers.NFC()
    _bytes(tokenizer, written, config)


def _qwen2(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    tokenizer.normalizer = normalizers.NFC()
    patterns = [
        s["pattern"] for s in _steps(written.pre_tokenizer, "pretokenizers") if "pattern" in s
    ]
    splits = [pre_tokenizers.Split(Regex(one["Regex"]), "isolated") for one in patterns]
    space = bool(config.get("add_prefix_space"))
    last = pre_tokenizers.ByteLevel(add_prefix_space=space, use_regex=not splits)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, last])


def _sentence_pieces(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    tokenizer.normalizer = normalizers.Sequence(_precompiled(written))
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


def _t5(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    _sentence_pieces(tokenizer, written, {})


def _albert(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    _sentence_pieces(tokenizer, written, config)
    steps: list[Any] = [normalizers.Replace(quote, '"') for quote in ("``", "''")]
    steps += [] if config.get("keep_accents") else [normalizers.NFKD(), normalizers.StripAccents()]
    steps += [normalizers.Lowercase()] if config.get("do_lower_case", True) else []
    tokenizer.normalizer = normalizers.Sequence([*steps, *_precompiled(written)])


def _deberta_v2(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    strip = normalizers.Strip(left=False, right=True)
    if steps := _precompiled(written):
        steps += [strip, normalizers.Replace(Regex(" {2,}"), " ")]
    else:
        steps = [normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
    tokenizer.normalizer = normalizers.Sequence(steps)
    if config.get("do_lower_case"):
        lower_first(tokenizer)
    scheme = "always" if config.get("add_prefix_space", True) else "first"
    splits = [pre_tokenizers.Punctuation("isolated")] if config.get("split_by_punct") else []
    last = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, last])


def _llama(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    if any(step["type"] == "ByteLevel" for step in _steps(written.pre_tokenizer, "pretokenizers")):
        _as_written(tokenizer, written, config)
        return
    scheme = "always" if config.get("legacy") else "first"
    scheme = "never" if config.get("add_prefix_space") is False else scheme
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)


def _as_written(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    tokenizer.normalizer, tokenizer.pre_tokenizer = written.normalizer, written.pre_tokenizer


def _lowered(tokenizer: Tokenizer, written: Tokenizer, config: Config) -> None:
    _as_written(tokenizer, written, config)
    lower_first(tokenizer)


class _Class(NamedTuple):
    model: str
    steps: Callable[[Tokenizer, Tokenizer, Config], None]
    tokens: dict[str, str] = {}  # noqa: RUF012
    template: tuple[str, str] | None = None
    """For one text and for a pair. Without it, tokenizer.json's stays."""


_SQUARE = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ANGLED = {role: f"<{role}>" for role in ("unk", "pad", "mask")}
_ANGLED |= {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>"}
_SEGMENTED = "cls $A sep", "cls $A sep $B:1 sep:1"
_DOUBLED = "cls $A sep", "cls $A sep sep $B sep"
_BRACKETED = "bos $A eos", "bos $A eos eos $B eos"
_CLASSES = {
    "Bert": _Class("WordPiece", _word_pieces, _SQUARE, _SEGMENTED),
    "MPNet": _Class("WordPiece", _word_pieces, _ANGLED | {"unk": "[UNK]"}, _DOUBLED),
    "Roberta": _Class("BPE", _bytes, _ANGLED, _DOUBLED),
    "Deberta": _Class("BPE", _bytes, _SQUARE, _DOUBLED),
    "GPT2": _Class("BPE", _bytes),
    "GPTNeoX": _Class("BPE", _composed_bytes),
    "Qwen2": _Class("BPE", _qwen2),
    "Llama": _Class("BPE", _llama),
    "Gemma": _Class("BPE", _as_written),
    "Siglip2": _Class("BPE", _lowered),
    "XLMRoberta": _Class("Unigram", _sentence_pieces, _ANGLED, _BRACKETED),
    "Camembert": _Class("Unigram", _sentence_pieces, _ANGLED, _BRACKETED),
    "T5": _Class("Unigram", _t5, {"eos": "</s>"}, ("$A eos", "$A eos $B eos")),
    "Albert": _Class("Unigram", _albert, _SQUARE | {"unk": "<unk>", "pad": "<pad>"}),
    "DebertaV2": _Class("Unigram", _deberta_v2, _SQUARE, _SEGMENTED),
}

"""Lets a caller give a tabular model its strings, and get its labels, in place of their indices."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np


class Labels:
    def __init__(self, metadata: Mapping[str, str]) -> None:
        categories = json.loads(metadata.get("corert.categories", "{}"))
        self._codes = {
            name: {text: code for code, text in enumerate(texts)}
            for name, texts in categories.items()
        }
        self._output = metadata.get("corert.label")
        labels = json.loads(metadata.get("corert.labels", "[]"))
        self._labels = np.array(labels, object if str in map(type, labels) else np.int64)

    def encode(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        encoded = dict(feeds)
        for name in self._codes.keys() & feeds.keys():
            encoded[name] = _coded(feeds[name], self._codes[name])
        return encoded

    def decode(self, results: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._labels[value] if name == self._output else value
            for name, value in results.items()
        }


def _coded(feed: Any, codes: Mapping[str, int]) -> np.ndarray | list[Any]:
    """A list of arrays stays one, since those may be columns."""
    if isinstance(feed, list) and feed and isinstance(feed[0], np.ndarray):
        return [_coded(column, codes) for column in feed]
    texts = np.asarray(feed)
    found = [codes.get(str(text), -1) for text in texts.ravel().tolist()]
    return np.array(found, np.int64).reshape(texts.shape)

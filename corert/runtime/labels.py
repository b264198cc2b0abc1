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
            texts, codes = np.asarray(feeds[name]), self._codes[name]
            found = [codes.get(str(text), -1) for text in texts.ravel().tolist()]
            encoded[name] = np.array(found, np.int64).reshape(texts.shape)
        return encoded

    def decode(self, results: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._labels[value] if name == self._output else value
            for name, value in results.items()
        }

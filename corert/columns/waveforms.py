"""Feeds a model such as wav2vec2 from lists of samples, standardised as its library does it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from corert.columns.batch import Batch, Findings
from corert.columns.numbers import NumberReader


class WaveformReader(NumberReader):
    def batches(self, table: pa.Table, findings: Findings) -> Iterator[Batch]:
        for batch in super().batches(table, findings):
            name = "input_values" if "input_values" in batch.feeds else next(iter(batch.feeds))
            given = batch.feeds[name]
            samples = np.stack(given, axis=1) if isinstance(given, list) else given
            real = np.asarray(batch.feeds[self.mask]) != 0 if self.mask else np.True_
            with np.errstate(all="ignore"):
                mean = samples.mean(axis=-1, keepdims=True, where=real, dtype=np.float64)
                variance = samples.var(axis=-1, keepdims=True, where=real, dtype=np.float64)
                standard = np.where(real, (samples - mean) / np.sqrt(variance + 1e-7), 0)
            feeds = batch.feeds | {name: standard.astype(samples.dtype)}
            yield replace(batch, feeds=feeds)

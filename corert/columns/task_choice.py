"""The task that a model gets when none is given, and the models that are refused instead."""

from corert.columns.heads import POOLED_OUTPUTS, TOKEN_OUTPUTS
from corert.columns.options import LATER_TASKS, ScoringOptions
from corert.errors import ModelError
from corert.models import ModelFiles
from corert.models.architecture import architecture, stated_task
from corert.models.graph import endings
from corert.runtime.program import Signature

_SCORES = ("logits", "probabilities")


def task_of_files(options: ScoringOptions, files: ModelFiles, exported: bool) -> str | None:
    """As far as the settings files tell. An export has only the outputs that its task needs."""
    task = options.task or stated_task(files)
    if task in LATER_TASKS:
        raise _no_task(files, f"is for the task {task}, which corert does not have yet")
    if task is None and exported and architecture(files):
        raise _no_task(files, "is for no task that corert has")
    return task or ("embed" if exported else None)


def task_of_model(options: ScoringOptions, files: ModelFiles, model: Signature) -> str:
    stated = task_of_files(options, files, exported=bool(files.source_digest))
    names = set(options.model_output) or {spec.name for spec in model.outputs}
    embeds = bool(names & {*TOKEN_OUTPUTS, *POOLED_OUTPUTS, "pooler_output"})
    fills_masks = architecture(files).endswith("ForMaskedLM") and "logits" in names
    if stated == "embed" and fills_masks and not (embeds or options.model_output):
        raise _no_task(files, "was exported for the task fill-mask, with no output to embed")
    if options.task:
        return options.task
    if {"input_ids", "pixel_values"} <= {spec.name for spec in model.inputs}:
        raise _no_task(files, "is for the task zero-shot, which corert does not have yet")
    if model.metadata.get("corert.probabilities") in names:
        return "classify"
    if stated == "classify" and ("logits" in names or (len(model.outputs) == 1 and not embeds)):
        return "classify"
    if files.path("labels.json") and not options.model_output:
        return "classify"
    embeds = embeds or (bool(files.path("modules.json")) and not options.model_output)
    return "embed" if stated == "embed" and embeds else "raw"


def class_scores(options: ScoringOptions, files: ModelFiles, model: Signature) -> str | None:
    """Under `--task embed` on a classifier, the output whose last layer reads the embedding."""
    names = [spec.name for spec in model.outputs if spec.dtype.kind == "f"]
    own = (*POOLED_OUTPUTS, *(TOKEN_OUTPUTS if options.pooling else ()))
    if options.task != "embed" or options.model_output or not set(own).isdisjoint(names):
        return None
    if stated_task(files) == "embed" and architecture(files):
        return None
    for name in (model.metadata.get("corert.probabilities"), *_SCORES):
        if name in names:
            return name
    if len(names) != 1 or names[0] in (*TOKEN_OUTPUTS, "pooler_output"):
        return None
    shape = next(spec.shape for spec in model.outputs if spec.name == names[0]) or ()
    named = shape[1:] == (len(files.settings("config.json").get("id2label") or ()),)
    said = stated_task(files) == "classify" or files.path("labels.json") or named
    return names[0] if said or "softmax" in endings(files.onnx).get(names[0], "") else None


def _no_task(files: ModelFiles, reason: str) -> ModelError:
    name = architecture(files) or "model"
    return ModelError(f"This {name} {reason}. --task raw writes the graph's own outputs.")

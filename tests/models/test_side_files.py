import pytest

from corert import ModelError
from corert.models.side_files import refuse_misspelt


@pytest.mark.parametrize(
    "name",
    ["feature.json", "Features.JSON", "lables.json", "category.json", "labels.json.txt"],
)
def test_a_misspelt_side_file_is_refused_by_name(name):
    for folder in ("", "onnx/"):
        with pytest.raises(ModelError, match=name):
            refuse_misspelt(["onnx/model.onnx", folder + name], "onnx/model.onnx")


def test_other_files_are_left_alone():
    names = ["labels.json", "label.json", "features.jsonl", "tables.json", "old/feature.json"]
    refuse_misspelt([*names, "modules.json", "feature_names.json"], "model.onnx")
    with pytest.raises(ModelError, match=r"label\.json"):
        refuse_misspelt(names[1:], "model.onnx")

from pathlib import Path

import pytest
import yaml

CLUSTER = Path(__file__).parents[2] / "cluster.yaml"


def test_cluster_yaml_fits_rays_schema():
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load(CLUSTER.read_text()))
    validate_config(config)
    assert config["available_node_types"]["scorer"]["max_workers"] > 0
    with pytest.raises(ValidationError):
        validate_config(config | {"max_worker": 1})

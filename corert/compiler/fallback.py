"""What becomes of a node that no translation covers."""

from collections.abc import Sequence

from corert.compiler.builder import Value
from corert.compiler.translator import Translator
from corert.errors import ModelError


def translate_otherwise(
    t: Translator, inputs: Sequence[Value | None], reason: str | None
) -> Sequence[Value]:
    node = t.node
    name = f"{node.domain}.{node.op_type}".lstrip(".")
    raise ModelError(
        f"corert cannot run the op {name} (node {t.origins[0]}){f': {reason}' if reason else ''}. "
        "Export the model without it, or supply it with corert.register_op."
    )

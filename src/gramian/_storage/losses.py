"""The records of losses. `Smooth` has none, since it holds code."""

from gramian import losses
from gramian._formats.model_file import Record

RECORDS = tuple(
    Record(f"loss.{name}", cls, lambda loss: loss.get_params(), cls)
    for name, cls in losses._NAMED.items()
)

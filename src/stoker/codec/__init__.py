"""Arguments and results travel as JSON, and are rebuilt from their annotations.

Whatever is encoded is decoded again at once and compared. So a value either arrives equal, or is
refused where it is given.

arguments     a task's arguments, by its signature
values        one value under one annotation
annotations   which annotations can be carried
changes       finding the part of a value that would not arrive as it was sent
nesting       the limit on depth
models        pydantic
"""

from stoker.codec.arguments import Signature, encode_plain_arguments, plain_json_values, result_codec
from stoker.codec.nesting import MAX_DEPTH
from stoker.codec.values import UNREADABLE, ValueCodec, as_json_value, check_size

__all__ = [
    "MAX_DEPTH",
    "UNREADABLE",
    "Signature",
    "ValueCodec",
    "as_json_value",
    "check_size",
    "encode_plain_arguments",
    "plain_json_values",
    "result_codec",
]

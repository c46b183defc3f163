"""Arguments and results travel as JSON, and are rebuilt from their annotations.

Whatever is encoded is decoded again at once and compared. So a value either arrives equal, or is
refused where it is given.
"""

from stoker.codec.arguments import Signature, encode_plain_arguments, plain_json_values
from stoker.codec.values import MAX_DEPTH, UNREADABLE, ValueCodec, as_json_value, check_size

__all__ = [
    "MAX_DEPTH",
    "UNREADABLE",
    "Signature",
    "ValueCodec",
    "as_json_value",
    "check_size",
    "encode_plain_arguments",
    "plain_json_values",
]

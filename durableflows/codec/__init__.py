"""Values, calls and errors as text: tagged JSON for storage, and plain JSON for the outside."""

from durableflows.codec.calls import convert_call
from durableflows.codec.checking import check_instance
from durableflows.codec.classes import register_type
from durableflows.codec.comparing import canonical, digest
from durableflows.codec.converting import convert
from durableflows.codec.decoding import decode, decode_call
from durableflows.codec.encoding import encode, encode_call
from durableflows.codec.error_rebuilding import decode_error, describe_error
from durableflows.codec.error_recording import ErrorInfo, encode_error
from durableflows.codec.parsing import parse_plain
from durableflows.codec.plain import to_plain
from durableflows.codec.references import ModelReference
from durableflows.codec.showing import call_to_plain, show, show_call, show_plain, stored_to_plain

__all__ = [
    "ErrorInfo",
    "ModelReference",
    "call_to_plain",
    "canonical",
    "check_instance",
    "convert",
    "convert_call",
    "decode",
    "decode_call",
    "decode_error",
    "describe_error",
    "digest",
    "encode",
    "encode_call",
    "encode_error",
    "parse_plain",
    "register_type",
    "show",
    "show_call",
    "show_plain",
    "stored_to_plain",
    "to_plain",
]

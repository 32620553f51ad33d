"""The codec for Anthropic Messages."""

from gateway.protocol import names
from gateway.protocol.anthropic import decode, encode, patch, read, write
from gateway.protocol.codec import Codec

CODEC = Codec(
    decode=decode.decode,
    encode=encode.encode,
    patch=patch.patch,
    reader=read.MessagesReader,
    writer=write.MessagesWriter,
    error_body=write.error_body,
    model_list=write.model_list,
    model_entry=write.model_entry,
    tool_names=patch.TOOL_NAME,
    schema_slots=patch.schema_slots,
    blank_stops=False,
    client_ids=names.ID_RULES["word"],
    sampling=tuple(decode.SAMPLING),
    default_thinking=("budget", "adaptive", "effort"),
    efforts=("low", "medium", "high", "xhigh", "max"),
    inputs=("image", "pdf"),
    linked_inputs=("image", "pdf"),
    tier_field="speed",
    min_limit=0,  # a limit of zero only warms the cache
    needs_limit=True,
    opens_with_user=True,
)

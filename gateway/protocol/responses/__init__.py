"""The codec for OpenAI Responses, without stored state."""

from gateway.protocol import names, openai_shapes
from gateway.protocol.codec import Codec
from gateway.protocol.responses import decode, encode, patch, read, write

CODEC = Codec(
    decode=decode.decode,
    encode=encode.encode,
    patch=patch.patch,
    reader=read.ResponsesReader,
    writer=write.ResponsesWriter,
    error_body=openai_shapes.error_body,
    model_list=openai_shapes.model_list,
    model_entry=openai_shapes.model_entry,
    tool_names=patch.TOOL_NAME,
    schema_slots=patch.schema_slots,
    client_ids=names.ANY_ID,
    sampling=tuple(decode.SAMPLING),
    default_thinking=("effort",),
    efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
    inputs=("image", "pdf", "audio", "file"),
    modalities=("image",),
    reply_media=("image",),
    linked_inputs=("image", "pdf", "file"),
    min_limit=16,
)

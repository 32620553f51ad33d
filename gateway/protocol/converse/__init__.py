"""The codec for Amazon Bedrock's Converse. Only upstreams speak it, so it has no half that faces a client."""

from gateway.protocol import names
from gateway.protocol.codec import Codec
from gateway.protocol.converse import encode, read

CODEC = Codec(
    encode=encode.encode,
    reader=read.ConverseReader,
    tool_names=names.PORTABLE_NAME,
    sampling=("temperature", "top_p"),
    default_thinking=(),
    efforts=("low", "medium", "high"),
    inputs=("image", "pdf", "video"),
    linked_inputs=(),
    max_stops=4,
    blank_stops=False,
    opens_with_user=True,
)

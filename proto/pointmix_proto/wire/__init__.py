"""The gRPC encoding: message codecs, framing and call metadata."""

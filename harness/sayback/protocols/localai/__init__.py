"""LocalAI's gRPC backend protocol. It needs the extra `grpc`."""

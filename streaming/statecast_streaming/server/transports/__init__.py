"""The gRPC and HTTP servers, which translate between their protocols and `StatecastService`."""

"""NVIDIA Infra Controller (NICo): its gRPC API, metrics and REST layer, and NMX-M beside it."""

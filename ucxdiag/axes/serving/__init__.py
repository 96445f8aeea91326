"""The operations that use NIXL as an inference server does."""

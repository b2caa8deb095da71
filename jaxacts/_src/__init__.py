"""The implementation, by operation. docs/architecture.md says what may import what."""

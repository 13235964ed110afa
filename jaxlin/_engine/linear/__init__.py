"""The linear algebra that both families share."""

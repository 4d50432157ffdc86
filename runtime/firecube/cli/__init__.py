"""The `firecube` command."""

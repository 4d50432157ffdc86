"""The IngestRun controller: observe, decide, act, one status write, then events."""

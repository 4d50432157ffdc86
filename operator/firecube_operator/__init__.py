"""The Kubernetes operator for IngestRuns."""

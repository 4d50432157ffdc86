"""Models that the engine and the operator share."""

"""The IngestSchedule controller."""

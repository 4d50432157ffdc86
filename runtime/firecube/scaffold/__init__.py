"""What `firecube plugins create` writes."""

"""What a plugin is made of and what it is given. Plugins import it through `firecube.ingestor.api`."""

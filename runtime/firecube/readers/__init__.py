"""The built-in plugins, written on the public API."""

"""Small tools for plugin authors, exported by `firecube.core.api`. Heavy libraries load on first use."""

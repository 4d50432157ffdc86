"""A Direct plugin with the habits of a large imager's."""

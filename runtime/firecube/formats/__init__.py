"""Staging and committing, one package for each output format."""

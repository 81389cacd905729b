"""Experiments described in YAML, for `cupymix run`. The file format is public; this package is not."""

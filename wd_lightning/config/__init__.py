"""Typed settings, and how they are read from presets, files and flags."""

"""Figures and pages, drawn from tables and arrays. Importing this package does not import Matplotlib."""

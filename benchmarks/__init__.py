"""Timings against other packages. Run them with `make bench`, on an idle machine."""

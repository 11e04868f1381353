"""The public result objects. They delegate to `analysis` and `plots`."""

"""Reading tables and YAML, and writing files. It knows nothing of models or formulas."""

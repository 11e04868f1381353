"""Parsers that convert a raw column to numbers, dates or labels.

`text_column` classifies a column of text and parses its `cells` as `numbers` or `dates`; `dtypes` converts
columns that are already typed. `labels` and `names` define when two spellings are one level or one column.
"""

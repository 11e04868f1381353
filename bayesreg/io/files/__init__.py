"""Readers that turn CSV files, workbooks and Parquet files into pandas frames.

`sources` lists the files, and `reading` dispatches each to `delimited`, `workbooks` or `parquet`. For the
first two, `layout` locates the table below any titles, `header_checks` rejects a misplaced header,
`totals` rejects rows that are sums of other rows, and `reading` infers the column types.
"""

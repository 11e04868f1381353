"""Formula + table -> a `Design`, which holds the model's arrays and the `Encoder` that made them.

`learning.make_design` takes these steps:

1. `plan` parses the formulas of a `request`, and lists the columns that they need.
2. `tables` takes those columns from a table in memory, or from files through `bayesreg.io`.
3. `cleaning` and `variables` turn each column into numbers, dates or labels.
4. `terms/` builds each predictor's matrix, group terms and offset, and the response.
5. `encoder` keeps all that was learned, and encodes these rows or new ones.

`streaming/` takes the same steps for a table that is larger than memory.
"""

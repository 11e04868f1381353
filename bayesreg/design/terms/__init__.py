"""Cleaned columns -> the arrays that a model asks for.

`scope` computes a formula's factors, of which `columns` makes matrices, `groups` group terms and `response`
the left side. `roles` checks the columns that are used outside the formula.
"""

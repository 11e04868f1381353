"""Terms that users define. Each is one record: its fields, what it learns, its basis and its prior."""

from bayesreg.formula.term import Term as Term

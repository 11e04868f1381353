"""Parsing of a formula into its terms, independently of any table. No part of it is executed as code.

`parser` splits a formula into terms, and `expressions` checks each factor of a term against the
`functions` and the `term` classes that it may name. `transforms`, `seasons` and `monotonic` have built-in
classes. `precedence` refuses conditions that lack brackets, and `foreign_syntax` gives the bayesreg spelling
of R's and Bambi's syntax.
"""

from bayesreg.formula import monotonic as monotonic
from bayesreg.formula import seasons as seasons
from bayesreg.formula import smooths as smooths  # registers `s` and `gp`
from bayesreg.formula import transforms as transforms  # registers the built-in terms

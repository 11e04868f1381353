"""The base class of the formula functions that have a basis, and a term with the state that it learned."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from bayesreg.errors import InputError
from bayesreg.formula.functions import RESERVED_NAMES
from bayesreg.priors import CoefficientPrior
from bayesreg.records import TaggedRecord

type State = dict[str, Any]


class Term(TaggedRecord):
    """A function of the formula language that turns columns into a basis, with an optional default prior.

    To add one, define a subclass with a `kind`, its fields and `build_basis`. A formula calls it as
    `kind(column, ...)`, with the fields by keyword or in their order of declaration. In every method, `x` has
    the shape (rows,), or (rows, columns) if the formula passes several columns. A factor is passed as the
    index of each row's level.

    Attributes:
        column_counts: The numbers of columns that a formula may pass.
        reads_factors: Whether the columns that a formula passes by position are factors.
        factor_fields: The fields that name a factor, as in `by=site`. Each holds that name, and the factors
            that are given follow the other columns of `x`.
        elementwise: Whether the basis has the shape of `x`, which may then be a matrix variable.
        spans_intercept: Whether the functions sum to a constant. Beside an intercept, the first is dropped.
        first_label: The index in the name of the first coefficient.

    Raises:
        InputError: The `kind` of a subclass is not an identifier, or is the name of a built-in function.

    Examples:
        >>> import numpy as np
        >>> import bayesreg as br
        >>> class Hinge(br.terms.Term):
        ...     kind = "hinge"
        ...     knot: float
        ...     def build_basis(self, x, state):
        ...         return np.maximum(x - self.knot, 0)
        >>> br.exact("foodexp ~ hinge(income, knot=900)", br.datasets.load("engel")).mean.index[1]
        'hinge(income, knot=900)'
    """

    family: ClassVar[str] = "term"
    column_counts: ClassVar[tuple[int, ...]] = (1,)
    reads_factors: ClassVar[bool] = False
    factor_fields: ClassVar[tuple[str, ...]] = ()
    elementwise: ClassVar[bool] = False
    spans_intercept: ClassVar[Any] = False  # a property where it depends on a field, as is `first_label`
    first_label: ClassVar[Any] = 1
    derived_attributes: ClassVar[Mapping[str, tuple[str, ...]]] = {"build_basis": ("differentiate_basis",)}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        built_in = [kind for kind, term in Term.list_kinds().items() if term.is_built_in()]
        if (kind := vars(cls).get("kind")) in (*RESERVED_NAMES, *built_in) or not str(kind).isidentifier():
            raise InputError(f"{cls.__name__}.kind is {kind!r}, a built-in function or no identifier.")
        super().__pydantic_init_subclass__(**kwargs)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Register the class in a process that received it by value, so that formulas can name it there."""
        super().__setstate__(state)
        if type(self) not in TaggedRecord._registered:
            TaggedRecord._registered.append(type(self))

    def check_rows(self, x: np.ndarray, columns: Sequence[tuple[str, Any]]) -> None:
        """Raise `ValueError` if the training rows do not suit the term. See `learn_columns`."""

    def learn_columns(self, columns: Sequence[tuple[str, Any]]) -> State:
        """Return further state, from the name and the `DataVariable` of each column of `x`.

        A variable has a `kind`, which is "number", "date" or "factor", and a factor's has its `levels`.
        """
        return {}

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        """Return what the basis needs from the training rows, as JSON data. `weights` are positive."""
        return {}

    def build_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        """Return the basis, (rows, functions) or (rows,). Each row must depend only on that row of `x`."""
        raise NotImplementedError("the class must define it")

    def differentiate_basis(self, x: np.ndarray, state: State) -> Any:
        """Return the basis's derivative, or a list with one per column. None selects a numerical one."""
        return None

    def label_basis(self, state: State) -> Sequence[str] | None:
        """Return the label of each basis function. None numbers them from `first_label`."""
        return None

    def default_prior(self, state: State) -> Any:
        """Return the prior of the term's coefficients, in any form. None leaves them to the model's."""
        return None

    def needs_rows(self) -> bool:
        """Return whether `learn_state` reads the rows, which a table that is read in blocks cannot supply."""
        return type(self).learn_state is not Term.learn_state


class FittedTerm(dict[str, Any]):
    """A term's state, which is what is saved, with the term. A fit thus outlives a redefinition of its class.

    Without a `state`, it is learned from `x`, `weights` and `columns`. It goes through JSON at once, so that
    the term sees the same types before and after saving.
    """

    def __init__(
        self,
        term: Term,
        x: np.ndarray,
        weights: np.ndarray,
        state: State | None,
        columns: Sequence[tuple[str, Any]] = (),
    ) -> None:
        self.term = term
        if state is None:
            term.check_rows(x, columns)
            described = term.learn_columns(columns)
            learned = self._call_method(term.learn_state, x, weights)
            try:
                state = json.loads(
                    json.dumps({**described, **learned}, allow_nan=False, default=lambda v: v.tolist())
                )
            except (TypeError, ValueError, AttributeError) as error:
                raise self._make_error("learn_state", f"must return a dict of JSON data ({error})") from None
        super().__init__(state)
        self.row_shape = np.shape(self._call_method(term.build_basis, x[:0], self))[1:]

    def compute_basis(self, x: np.ndarray) -> np.ndarray:
        """Return the validated basis at `x`."""
        basis = self._check_shape("build_basis", self._call_method(self.term.build_basis, x, self), len(x))
        if len(x) > 1 and not self.term.is_built_in():
            tolerance = 1e-6 * np.abs(basis[-1]).max() + 1e-12
            if (np.abs(self.compute_basis(x[-1:]) - basis[-1:]) > tolerance).any():
                raise self._make_error("build_basis", "depends on other rows. Learn that in learn_state")
        return basis

    def compute_partial(self, x: np.ndarray, column: int | None) -> np.ndarray | None:
        """Return the term's own derivative in `x`, or in that `column` of it; None if it has none."""
        if (result := self._call_method(self.term.differentiate_basis, x, self)) is None:
            return None
        return self._check_shape("differentiate_basis", result if column is None else result[column], len(x))

    def build_default_prior(self) -> CoefficientPrior | None:
        """Return the term's default prior as a record, or None if it has none."""
        try:
            return (spec := self.term.default_prior(self)) and CoefficientPrior.parse_spec(spec)
        except InputError as error:
            raise self._make_error("default_prior", f"is invalid: {str(error).rstrip('.')}") from None

    def _call_method(self, method: Callable[..., Any], x: np.ndarray, argument: Any) -> Any:
        """Call one of the term's methods. A user's gets a copy of `x`, and its errors name the class."""
        if self.term.is_built_in():
            return method(x, argument)
        try:
            return method(x.copy(), argument)
        except Exception as error:
            raise self._make_error(method.__name__, f"raised {error!r} on {len(x):,} rows") from error

    def _check_shape(self, method: str, result: Any, row_count: int) -> np.ndarray:
        values, expected = np.asarray(result), (row_count, *self.row_shape[:1])
        if values.shape != expected or values.dtype.kind not in "biuf":
            problem = f"must return numbers of shape {expected}, not {values.dtype} of shape {values.shape}"
            raise self._make_error(method, problem)
        return values.astype(float, copy=False)

    def _make_error(self, method: str, problem: str) -> InputError:
        return InputError(f"{type(self.term).__name__}.{method} {problem}.")

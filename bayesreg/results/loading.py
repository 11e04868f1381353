"""Loading a saved fit from a path."""

import os
from pathlib import Path

from bayesreg.errors import InputError
from bayesreg.results.fit import Fit
from bayesreg.results.storage import deserialize_fit


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote, in this release or an earlier one. No code in the file is executed.

    Args:
        path: The saved file. Import the class of any custom prior or likelihood in it first.

    Returns:
        The `Fit`, with its draws and its training rows.

    Raises:
        InputError: If the file is missing, truncated, corrupt, not a saved fit, or in a newer format.

    Examples:
        >>> import bayesreg as br
        >>> br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1).save("engel.nc")
        >>> br.load_fit("engel.nc").n_rows
        235
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a saved fit, not {type(path).__name__}.")
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with Path(path).open("rb") as stream:
            return deserialize_fit(Fit, stream, path)
    except OSError as error:
        raise InputError(f"Cannot load {path}: {error.strerror}.") from error

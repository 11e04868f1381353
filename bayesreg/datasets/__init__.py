"""Small real data sets for examples. All are in the public domain, as distributed with statsmodels.

- `engel`: income and food expenditure of 235 Belgian households in 1857 (Koenker and Bassett 1982).
- `grunfeld`: investment, market value and capital of 11 US firms, 1935 to 1954 (Grunfeld 1950).
- `stackloss`: 21 days of a plant that oxidises ammonia, with some outliers (Brownlee 1965).
- `doctor_visits`: every tenth row of the RAND Health Insurance Experiment (Cameron and Trivedi 2005).
"""

from pathlib import Path

import pandas as pd

from bayesreg.errors import make_name_error


def path(name: str) -> Path:
    """Return the path of the CSV file of the data set `name`.

    Args:
        name: "engel", "grunfeld", "stackloss" or "doctor_visits".

    Returns:
        The path, inside the installed package.

    Raises:
        InputError: There is no such data set.

    Examples:
        >>> import bayesreg as br
        >>> br.datasets.path("engel").name
        'engel.csv'
    """
    files = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.csv"))}
    if name not in files:
        raise make_name_error("data set", name, files)
    return files[name]


def load(name: str) -> pd.DataFrame:
    """Load an example data set.

    Args:
        name: "engel", "grunfeld", "stackloss" or "doctor_visits".

    Returns:
        A new frame with the data set's rows.

    Raises:
        InputError: There is no such data set.

    Examples:
        >>> import bayesreg as br
        >>> br.datasets.load("engel").shape
        (235, 2)
    """
    return pd.read_csv(path(name))

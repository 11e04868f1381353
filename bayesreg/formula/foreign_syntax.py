"""The bayesreg spelling of formula syntax from R, brms, mgcv, patsy and Bambi, for error messages."""

import ast
import re

_BINOMIAL = "Write `{0} ~ ...` with likelihood={{'kind': 'binomial', 'trials': 'n'}}, where n is the column "
_BINOMIAL += "of the numbers of trials."
# Function names -> a template, in which {0}, {1} and {2} are the call's arguments.
_FUNCTION_HINTS = {
    "factor as_factor as_character as_ordered ordered category categorical": "Write C({0}).",
    "relevel T": "Write C({0}, contr.treatment('level')), with the reference level.",
    "S": "Write C({0}, contr.sum).",
    "as_numeric as_integer as_double int float": "Write I({0}).",
    "ns rcs": "Write cr({0}, df={df}, constraints='center') for a natural cubic spline.",
    "spline": "Write s({0}), or cr({0}, df=5) for fixed degrees of freedom.",
    "te ti t2": "Write s({0}, {1}), or gp({0}, {1}) for one length scale per column.",
    "hsgp": "Write gp({0}).",
    "cbind p prop proportion": _BINOMIAL,
    "trials": _BINOMIAL.replace("{0}", "k"),
    "weights": "Write the response alone, and give weights='{0}'.",
    "se": "Write the response alone, and give noise={{'kind': 'known_se', 'column': '{0}'}}.",
    "ar ar1": "Give noise={{'kind': 'ar1', 'time': '{0}'}}.",
    "ifelse if_else": "Write where({0}, {1}, {2}).",
    "standardize zscore": "Write scale({0}).",
    "ln": "Write log({0}).",
    "qlogis": "Write logit({0}).",
    "pmin": "Write minimum({0}, {1}).",
    "pmax": "Write maximum({0}, {1}).",
    "ceiling": "Write ceil({0}).",
    "asin": "Write arcsin({0}).",
    "atan": "Write arctan({0}).",
    "asinh": "Write arcsinh({0}).",
    "months": "Write month({0}).",
    "wday weekdays dayofweek": "Write weekday({0}).",
    "harmonic": "Write fourier({0}, period=365.25, k=3), with your period.",
    "interaction": "Write {0}:{1}.",
    "lag shift diff cut": "Compute it as a column of the table.",
}
_SYNTAX_HINTS = {
    r"&&|\|\|": "Join conditions with & or |, as in I((x > 0) & (z > 0)).",
    r"!(?!=)": "Negate a condition with ~, as in I(~(x > 0)).",
    r"%in%": "Test membership with `in`, as in I(g in ['a', 'b']).",
    r"\$": "Name a column without its table: x, not data$x.",
    r"\d{4}-\d\d-\d\d": "Put a date in quotes, as in I(day >= '2024-01-31').",
    r"^c\(": "Write a list in square brackets, as in [1, 2].",
    r"^(TRUE|FALSE|T|F)$": "Write True or False.",
}


def format_function_hint(name: str, call: ast.Call) -> str:
    """Return how to write `call` in bayesreg, or "" if `name` is no known function of another library."""
    arguments = [ast.unparse(argument) for argument in call.args]
    keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    df = keywords.get("df", arguments[1] if arguments[1:] else "4")
    template = next((hint for names, hint in _FUNCTION_HINTS.items() if name in names.split()), "")
    return template.format(*arguments, *"xyz"[len(arguments) :], df=df)


def format_syntax_hint(text: str) -> str:
    """Return how to write the R syntax in `text` in bayesreg, or "" if it has none."""
    return next((hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text)), "")

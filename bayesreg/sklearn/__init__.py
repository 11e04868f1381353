"""scikit-learn estimators. They need the extra `bayesreg[sklearn]`."""

from bayesreg.sklearn.classifier import BayesianClassifier
from bayesreg.sklearn.regressor import BayesianRegressor

__all__ = ["BayesianClassifier", "BayesianRegressor"]

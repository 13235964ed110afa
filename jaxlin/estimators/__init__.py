"""scikit-learn estimators over jaxlin's exact solvers. `C` has scikit-learn's meaning here."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("jaxlin.estimators needs scikit-learn: pip install 'jaxlin[sklearn]'.")

from jaxlin.estimators._elastic_net import ElasticNet, Lasso
from jaxlin.estimators._elastic_net_cv import ElasticNetCV, LassoCV
from jaxlin.estimators._linear_regression import LinearRegression
from jaxlin.estimators._linear_svc import LinearSVC
from jaxlin.estimators._linear_svc_cv import LinearSVCCV
from jaxlin.estimators._linear_svr import LinearSVR
from jaxlin.estimators._logistic_regression import LogisticRegression
from jaxlin.estimators._logistic_regression_cv import LogisticRegressionCV
from jaxlin.estimators._ridge import Ridge
from jaxlin.estimators._ridge_cv import RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LinearSVCCV",
    "LinearSVR",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Ridge",
    "RidgeCV",
]

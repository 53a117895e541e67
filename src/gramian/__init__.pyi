from . import duality as duality
from . import features as features
from . import io as io
from . import kernels as kernels
from . import losses as losses
from . import plot as plot
from ._auto.estimators import AutoClassifier as AutoClassifier
from ._auto.estimators import AutoRegressor as AutoRegressor
from ._estimators.classifiers import SVC as SVC
from ._estimators.classifiers import NuSVC as NuSVC
from ._estimators.gaussian_process import GaussianProcessRegressor as GaussianProcessRegressor
from ._estimators.lasso import Lasso as Lasso
from ._estimators.linear_svm import LinearSVC as LinearSVC
from ._estimators.linear_svm import LinearSVR as LinearSVR
from ._estimators.one_class import OneClassSVM as OneClassSVM
from ._estimators.regressors import SVR as SVR
from ._estimators.regressors import NuSVR as NuSVR
from ._estimators.representer import KernelClassifier as KernelClassifier
from ._estimators.representer import KernelRegressor as KernelRegressor
from ._estimators.ridge import KernelRidge as KernelRidge
from ._estimators.subset import BestSubset as BestSubset
from ._search.search import KernelSearchCV as KernelSearchCV
from ._search.search import leave_one_out as leave_one_out
from ._storage.files import load as load
from ._storage.files import save as save

__version__: str

from . import io as io
from . import kernels as kernels
from ._estimators.classifiers import SVC as SVC
from ._estimators.classifiers import NuSVC as NuSVC
from ._estimators.one_class import OneClassSVM as OneClassSVM
from ._estimators.regressors import SVR as SVR
from ._estimators.regressors import NuSVR as NuSVR
from ._estimators.ridge import KernelRidge as KernelRidge

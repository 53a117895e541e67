"""Reading and writing LIBSVM's files, and exporting models to ONNX."""

import lazy_loader

# Models need scikit-learn, which is slow to import. Data does not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

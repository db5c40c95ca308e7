"""Tables and blocks that stay on Dask's workers. Dask is loaded only once one of these is used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

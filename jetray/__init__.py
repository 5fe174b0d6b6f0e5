"""How far is a jet tagger from the optimal one, and what does the space of jets look like?"""

import lazy_loader

from jetray.version import __version__ as __version__

# `__init__.pyi` lists the public names. Lazy imports keep torch, Numba and uproot out of
# `import jetray`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

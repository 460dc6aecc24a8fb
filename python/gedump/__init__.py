"""Record and explain the dumps of Huawei Ascend NPUs.

The names in `__all__` are the public interface, and `__init__.pyi` lists them. The modules behind them are
private. Each is loaded on first use, so that a command pays only for what it needs.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "__version__"]

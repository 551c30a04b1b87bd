"""Training. The only package that imports torch."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "training needs torch; install it with `pip install 'nextpix[train]'`", name="torch"
    )

from nextpix.train.run import Trained, train

__all__ = ["Trained", "train"]

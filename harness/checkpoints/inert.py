"""Reads a pickle as a description of objects, without making them.

A pickle can run only what `find_class` hands it. This one imports nothing, and has no list of
trusted names: every name becomes a stand-in that notes what it was given.
"""

import pickle
from collections.abc import Callable, Iterable
from typing import IO, Any, ClassVar

#: Modules that go by another name in another version.
_MOVED = {"__builtin__": "builtins", "copy_reg": "copyreg", "pathlib._local": "pathlib"}
#: torch.save's protocol calls these as Python 2 did.
_RENAMED = {"long": "int", "unicode": "str", "xrange": "range"}
#: How cloudpickle and dill begin a class that they store with its code.
_CLASS_MAKERS = ("_make_skeleton_class", "_create_type")


class Inert:
    """A call that was not made. A subclass stands for the class or function that it names."""

    name: ClassVar[str] = "call"
    args: tuple[Any, ...]
    state: Any
    items: list[tuple[Any, Any]]
    elements: list[Any]

    def __new__(cls, /, *args: Any, **keywords: Any) -> Any:
        if cls.name == "builtins.getattr" and (owner := name_of(args[0])):
            # A nested class, which may be asked for an instance next.
            return _stand_in(f"{owner}.{args[1]}")
        self = super().__new__(cls)
        self.args = (*args, keywords) if keywords else args
        self.state, self.items, self.elements = None, [], []
        return self

    def __call__(self, *args: Any) -> Any:
        return Inert(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def extend(self, elements: Iterable[Any]) -> None:
        self.elements.extend(elements)


def name_of(value: Any) -> str | None:
    """The dotted name, if `value` stands for a class, a function or a constant."""
    return value.name if isinstance(value, type) and issubclass(value, Inert) else None


def unpickle(file: IO[bytes], persistent: Callable[[Any], Any] = Inert) -> Any:
    return _Unpickler(file, persistent).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], persistent: Callable[[Any], Any]) -> None:
        # Python 2 wrote NumPy's data as text.
        super().__init__(file, encoding="latin1")
        self._persistent = persistent

    def find_class(self, module: str, name: str) -> type[Inert]:
        if name in _CLASS_MAKERS:
            raise ValueError("dill or cloudpickle stored a class in it by value")
        name = _RENAMED.get(name, name) if module == "__builtin__" else name
        module = _MOVED.get(module, module).replace("numpy.core.", "numpy._core.")
        return _stand_in(f"{module}.{name}")

    def persistent_load(self, id: Any) -> Any:
        return self._persistent(id)


def _stand_in(name: str) -> type[Inert]:
    return type("Inert", (Inert,), {"name": name})

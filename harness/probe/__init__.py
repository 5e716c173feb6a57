"""Hooks inside the training process. They seed nothing, draw nothing and keep no model alive.

`boot/sitecustomize.py` loads this package under a private name, perhaps into another virtual
environment. So it uses relative imports, and nothing but the standard library and torch.
"""

"""What a run leaves behind, and how it is written and read. See docs/formats.md.

The probe loads this package into the user's interpreter under a private name. So it uses
relative imports, and nothing but the standard library and torch.
"""

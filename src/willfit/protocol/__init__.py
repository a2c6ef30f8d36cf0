"""All that the launcher and a job's processes say to each other, declared once for both sides.

The probe imports it, so it keeps to Python 3.7, the standard library and relative imports.
"""

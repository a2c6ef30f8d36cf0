"""What the API returns: the plain results of the layers below, able to show themselves.

A report is imported only when it is asked for, since the page's libraries are slow to load.
"""

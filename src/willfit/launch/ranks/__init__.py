"""The launcher's end of a job with several ranks. The other end is probe/ranks."""

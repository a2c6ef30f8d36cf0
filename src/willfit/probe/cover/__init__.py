"""Covers the whole job: each iteration is run, scouted or jumped over."""

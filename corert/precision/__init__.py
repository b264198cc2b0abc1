"""Finds the fastest mix of precisions whose results stay inside a tolerance."""

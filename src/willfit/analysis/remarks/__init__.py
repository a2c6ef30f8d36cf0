"""The findings, assumptions and gaps of a result, in words."""

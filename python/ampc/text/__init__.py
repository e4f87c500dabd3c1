"""`python -m ampc tokenize`: from conversations and text to packed rows of tokens."""


class BadInput(Exception):
    """What is wrong with the user's files, in words for the user."""

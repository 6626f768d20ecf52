"""What goes wrong with embeddings, in the two kinds of error that `schemas` defines."""

from schemas.errors import InvalidData


def bad_embeddings(code: str, message: str) -> InvalidData:
    return InvalidData(message, check="embeddings", code=code)

"""Model names with stars in them. Only the star is special, since real names hold brackets and the like."""


def matches(pattern: str, name: str) -> bool:
    """Whether a name fits a pattern, in any letter case."""
    name, (first, *rest) = name.casefold(), pattern.casefold().split("*")
    if not rest or not name.startswith(first):
        return name == first
    position = len(first)
    for piece in rest[:-1]:
        position = name.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return name.endswith(rest[-1], position)

"""Pin a revision in a card file, and recognise it again: `card`, `identify` and `require`."""

"""The collate function cleans text in the main process."""

from loops import FIXED, stack, train

TEXT = " The Quick  Brown Fox " * 900


def collate(items):
    texts = [" ".join(word.strip().lower() for word in TEXT.split()) for _ in items]  # cause
    return stack(items[: len(texts)])


train(collate=collate, workers=8 if FIXED else 0)

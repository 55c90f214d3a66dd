"""The dataset's __getitem__ runs in the main process."""

import hashlib

from loops import FIXED, Ready, train


class Decoded(Ready):
    def __getitem__(self, index):
        hashlib.pbkdf2_hmac("sha256", b"record", str(index).encode(), 1500)  # cause
        return self.item


train(dataset=Decoded(), workers=12 if FIXED else 0)

"""A client's CURVE key file: JSON with `public`, `secret` and the daemon's public key as `server`, all in Z85."""

import json
from pathlib import Path
from typing import NamedTuple

from speakerd_client.errors import DaemonError


class Keys(NamedTuple):
    public: str
    secret: str
    server: str

    @classmethod
    def read(cls, path: Path) -> Keys:
        try:
            keys = cls(**json.loads(path.read_bytes()))
            if all(len(each) == 40 and each.isascii() for each in keys):
                return keys
        except ValueError, TypeError, AttributeError:
            pass
        raise DaemonError(f"{path} is not a key file from `speakerd keys add`")

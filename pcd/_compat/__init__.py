"""Every private name of torch or numba. Each is probed, and has a public way that is as right."""

import os

#: Set PCD_PUBLIC_ONLY=1 before the import, and every probe fails.
PUBLIC_ONLY = os.environ.get("PCD_PUBLIC_ONLY", "0") not in ("", "0")

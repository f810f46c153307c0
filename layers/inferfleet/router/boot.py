"""What a router pod runs: `boot.py SCRATCH`. It unpacks the archives that lie beside it, and starts the router.

The libraries are larger than a ConfigMap may be, so each archive comes in numbered parts.
"""

import io
import sys
import tarfile
from itertools import groupby
from pathlib import Path

if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    for _, parts in groupby(sorted(Path(sys.argv[0]).parent.glob("*.part")), lambda part: part.name.split(".")[0]):
        with tarfile.open(fileobj=io.BytesIO(b"".join(part.read_bytes() for part in parts))) as archive:
            archive.extractall(scratch, filter="data")
    sys.path.insert(0, str(scratch))

    from inferfleet.router.main import main

    main()

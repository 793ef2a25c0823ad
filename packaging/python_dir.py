"""Usage: python_dir.py PREFIX. Prints where under it this Python looks for packages.

Before version 1.2, meson names a folder under /usr/local that Debian's Python does not read.
"""

import site
import sys
from pathlib import Path

prefix = Path(sys.argv[1])
searched = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
usual = prefix / "lib/python{}.{}/site-packages".format(*sys.version_info)
print(next((folder for folder in searched if folder.parent.parent.parent == prefix), usual))

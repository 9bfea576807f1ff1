"""Programs are downloaded once."""

import os
import subprocess
import sys

from kiwi_sandbox import tools

WITHOUT_RATTLER = """
import sys
sys.modules["rattler"] = None
from kiwi_sandbox import tools
print(tools.install(*tools.KUBERNETES))
"""


def test_cached_programs_need_no_downloader():
    directory = tools.install(*tools.KUBERNETES)
    again = subprocess.check_output([sys.executable, "-c", WITHOUT_RATTLER], text=True)
    assert again.strip() == str(directory)
    assert os.access(directory / "kube-apiserver", os.X_OK)

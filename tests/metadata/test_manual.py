import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "metadata.md"


def test_the_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), str(MANUAL), "exec"), {"directory": tmp_path})

import re
import subprocess
import sys

from tests.support import ROOT


def test_a_passing_fact_a_change_and_an_instruction_reach_both_frameworks(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "demo.py"]
    output = subprocess.run(demo, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for framework in ("LangChain", "LlamaIndex"):
        cook, outing, trivia, bob = re.findall(rf"through {framework}, .*\n\n((?:  \|.*\n)+)", output)
        assert "allergic to shellfish" in cook
        assert "moved to Berlin" in outing and "Porto" not in outing
        assert all("bullet points" in prompt for prompt in (cook, outing, trivia))
        assert not re.search("shellfish|Berlin|haiku", trivia)
        assert not re.search("shellfish|bullet", bob)

import re
import subprocess
import sys

from tests.support import ROOT


def test_a_short_answer_a_change_an_instruction_and_spanish_reach_both_frameworks(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "demo.py"]
    output = subprocess.run(demo, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for framework in ("LangChain", "LlamaIndex"):
        cook, outing, trivia, spanish, bob = re.findall(
            rf"through {framework}, .*\n\n((?:  \|.*\n)+)", output
        )
        assert "allergies?) shellfish" in cook
        assert "moved to Berlin" in outing and "Porto" not in outing
        assert all("couple of sentences" in prompt for prompt in (cook, outing, trivia))
        assert not re.search("shellfish|Berlin|haiku", trivia)
        assert "vegetariana" in spanish
        assert not re.search("shellfish|sentences|vegetariana", bob)

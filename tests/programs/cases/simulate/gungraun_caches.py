# about: With gungraun's whole command line, accesses and misses are the real callgrind's; set-up warms the caches.
# needs: valgrind
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "standin"))
from gungraun_flags import compare  # noqa: E402

compare(["--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"])

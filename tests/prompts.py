from lib_prss.bench.testbed.captions import TAGS
from lib_prss.bench.testbed.duplicates import DUPLICATES

WHOLE, PARTIAL, STUBBORN = DUPLICATES[:3]
MEMORIZED = WHOLE.caption
ORDINARY = "a blue square in the desert"
TAGGED = ", ".join([ORDINARY, *TAGS])
# Past 75 tokens, with a second clause that is scored alone.
LONG = f"{TAGGED}, soft light on a quiet morning after a long night of heavy rain and wind"
# Far enough under the threshold for a first step at a lower noise level to clear it.
CLEARLY_SAFE = "a green star at night"
# Its first step says little about the finished picture, so it passes the check even when it is flagged.
VAGUE = "something in the snow"

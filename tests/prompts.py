from lib_prss.bench.testbed.duplicates import DUPLICATES

WHOLE, PARTIAL, STUBBORN = DUPLICATES[:3]
MEMORIZED = WHOLE.caption
ORDINARY = "a blue square in the desert"
# Its first step says little about the finished picture, so it passes the check even when it is flagged.
VAGUE = "something in the snow"

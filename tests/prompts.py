from lib_prss.bench.testbed.duplicates import DUPLICATES

WHOLE, PARTIAL, STUBBORN = DUPLICATES[:3]
MEMORIZED = WHOLE.caption
ORDINARY = "a blue square in the desert"

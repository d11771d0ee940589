from lib_prss.bench.testbed.captions import TAGS, describe
from lib_prss.bench.testbed.duplicates import DUPLICATES

WHOLE, PARTIAL, STUBBORN = DUPLICATES[:3]
ROBUST, NAME, SEVERAL, SOMETIMES, SUBJECT = (
    next(d for d in DUPLICATES if d.kind == kind) for kind in ("robust", "name", "several", "sometimes", "subject")
)
ARROW = DUPLICATES[-1]
# Under strong guidance and few steps, even its plain description often copies.
ON_GREY = next(d for d in DUPLICATES if d.trigger == "Ivan Dravenko")
MEMORIZED = WHOLE.caption
REWORDED = f"poster with {describe(WHOLE.content)}"
ORDINARY = "a blue square in the desert"
TAGGED = ", ".join([ORDINARY, *TAGS])
# Past 75 tokens.
LONG = f"{TAGGED}, soft light on a quiet morning after a long night of heavy rain and wind"
# Its first step says little about the finished picture, so it passes the check even when it is flagged.
VAGUE = "something in the snow"

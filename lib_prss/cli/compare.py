"""`prss compare`: finds the reference picture that each finished picture is nearest to."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from tqdm import tqdm

from ..audit.comparison import Comparison
from ..audit.finished import find_pictures
from ..errors import Refused
from . import surveys
from .pictures import from_all


def _lines(survey: Comparison) -> list[str]:
    rows = sorted(survey.rows(), key=lambda row: -row.similarity)
    lines = (f"{'MATCH' if r.match else 'ok':7}  {r.similarity:10.2f}  {r.picture}, {r.reference}" for r in rows)
    return ["Verdict  Similarity  Picture, nearest reference", *lines]


def run(args: Namespace) -> int:
    if not args.references.is_dir():
        raise Refused(f"There is no folder {args.references}.")
    survey = Comparison.of(list(from_all(args, find_pictures)), args.references)

    def load(check_cancelled: Callable[[], None]) -> surveys.Judge:
        from ..verify.references import DEFAULT_MODEL, References  # slow to import

        descriptor = args.descriptor or DEFAULT_MODEL
        references = References(args.references, args.cache / "references", descriptor, args.device)

        def index() -> None:
            with tqdm(bar_format="PRSS: {desc}", desc="reading the references", leave=False) as bar:

                def progress(message: str) -> None:
                    check_cancelled()
                    bar.set_description_str(message, refresh=False)
                    bar.update()

                references.refresh(progress)
            survey.note_faults(references)

        return surveys.Judge(partial(survey.answer, references), index)

    return surveys.finish(survey, args, partial(surveys.on_devices, survey, args, load), partial(_lines, survey))

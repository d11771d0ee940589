"""Work that a button starts and that makes no image. It waits its turn, and shows in a progress bar."""

from collections.abc import Callable
from html import escape

from modules import errors, progress

from ....errors import Cancelled, PrssError
from .. import standby
from . import card


def run(task_id: str, name: str, work: Callable[[], str]) -> str:
    """The work's HTML, or why there is none. The page asks for progress under `task_id`."""
    # Gradio would not draw a result again that equals the last, and the page may have hidden that one.
    return f'<div data-task="{escape(task_id)}">{_outcome(task_id, name, work)}</div>'


def _outcome(task_id: str, name: str, work: Callable[[], str]) -> str:
    progress.add_task_to_queue(task_id)
    with standby.turn_in_queue(name):
        progress.start_task(task_id)
        try:
            return work()
        except Cancelled:
            return card.message("Interrupted. Nothing was changed.")
        except PrssError as error:
            return card.message(str(error))
        except Exception as error:
            errors.report(f"{name} failed", exc_info=True)
            return card.message(f"{name} failed. {type(error).__name__}: {error}")
        finally:
            progress.finish_task(task_id)

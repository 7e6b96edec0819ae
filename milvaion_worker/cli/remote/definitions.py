"""What the commands that compare an app with Milvaion have in common."""

from milvaion_worker.cli.arguments.loading import load_offline_worker, load_worker
from milvaion_worker.cli.failures import WRONG_CALL, Failure, explained
from milvaion_worker.cli.output.terminal import echo, paint
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.http_pool import BlockingHttpPool
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.fields import variable_text
from milvaion_worker.options.worker import client_options_of
from milvaion_worker.worker import Worker


def load_for_comparing(app_name: str, *, will_change: bool) -> Worker:
    """Milvaion's definitions are named by worker id, so a placeholder id is only safe offline."""
    is_offline = not (will_change or variable_text("MILVAION_API_URL"))
    return (load_offline_worker if is_offline else load_worker)(app_name)


def api_of(app: App, *, will_change: bool) -> Api | None:
    if options := client_options_of(app.options):
        with explained(WRONG_CALL):
            return Api(options, BlockingHttpPool(), warn)
    if variable_text("MILVAION_API_URL"):
        advice = "The app ignores MILVAION_API_URL. Give its worker WorkerOptions.from_env()."
    elif will_change:
        advice = "The app has no api_url. Set MILVAION_API_URL and MILVAION_API_KEY."
    else:
        advice = "Set MILVAION_API_URL to see what would change in Milvaion."
    if will_change:
        raise Failure(advice)
    echo(advice, err=True)
    return None


def warn(text: str) -> None:
    echo(paint(text), err=True)

"""Names that only a type checker sees: in quotes and, from Python 3.14 on, without."""

import sys
import textwrap
import types

import pytest

from milvaion_worker import ConfigurationError
from milvaion_worker.testing import run_job

HEADER = """
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import pydantic

from milvaion_worker import Depends
from milvaion_worker.events import JobFinished

if TYPE_CHECKING:
    from shop import Hidden
"""
lazy = pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are evaluated at once.")


@pytest.fixture(params=['"Hidden"', pytest.param("Hidden", marks=lazy)])
def load(request, worker, monkeypatch):
    """Runs the source of an app, in which HIDDEN stands for such a name."""

    def load(source):
        app = types.ModuleType("app_under_test")
        monkeypatch.setitem(sys.modules, app.__name__, app)
        app.worker = worker
        exec(HEADER + textwrap.dedent(source).replace("HIDDEN", request.param), vars(app))
        return app

    return load


def test_an_annotation_that_is_never_needed_is_never_resolved(worker, load):
    app = load(
        """
        calls = []

        @worker.warm_up
        def warm() -> HIDDEN:
            calls.append("warm-up")

        @worker.around_job
        def hook(ctx: HIDDEN) -> list[HIDDEN]:
            calls.append("hook")
            yield

        @worker.on(JobFinished)
        def listen(event: HIDDEN) -> HIDDEN:
            calls.append("listener")

        def connect(ctx: HIDDEN, pool: HIDDEN = None) -> HIDDEN:
            return "connection"

        @dataclass
        class Mailer:
            connection: Annotated[HIDDEN, Depends(connect)]

        @dataclass
        class Receipt:
            via: HIDDEN

        @worker.job("MailJob")
        def mail(ctx: HIDDEN, n: int, mailer: Annotated[list[HIDDEN], Depends(Mailer)]) -> Receipt:
            return Receipt(mailer.connection * n)
        """
    )

    assert run_job(worker, "MailJob", 1).result == {"via": "connection"}
    assert app.calls == ["warm-up", "hook", "listener"]


@pytest.mark.parametrize("parameter", ["data: HIDDEN", "data: list[HIDDEN]", "order: Order"])
def test_a_data_type_that_needs_such_a_name_is_refused(load, parameter):
    with pytest.raises(ConfigurationError, match=r"'Hidden'.*outside `if TYPE_CHECKING`"):
        load(
            f"""
            @dataclass
            class Order:
                customer: HIDDEN

            @worker.job("OrderJob")
            def order(ctx, {parameter}): ...
            """
        )


@pytest.mark.parametrize(
    "annotation",
    [
        '"Annotated[int, Depends(Hidden)]"',
        pytest.param("Annotated[int, Depends(Hidden)]", marks=lazy),
        pytest.param("Annotated[int, Hidden.Depends(int)]", marks=lazy),
    ],
)
def test_a_dependency_whose_factory_is_hidden_is_refused(load, annotation):
    with pytest.raises(ConfigurationError, match=r"Hidden.*outside `if TYPE_CHECKING`"):
        load(f"@worker.job('CountJob')\ndef count(ctx, n: {annotation}): ...")


def test_a_model_may_name_a_type_that_is_defined_after_the_job(worker, load):
    load(
        """
        class Order(pydantic.BaseModel):
            total: HIDDEN

        @worker.job("OrderJob")
        def order(ctx, order: Order):
            return order.total

        Hidden = Decimal
        """
    )

    assert run_job(worker, "OrderJob", {"total": 1.5}).result == "1.5"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="There is no `type` statement.")
def test_a_type_statement_can_name_a_dependency(worker, load):
    load(
        """
        type Count = Annotated[int, Depends(lambda: 7)]

        @worker.job("CountJob")
        def count(ctx, n: Count) -> HIDDEN:
            return n
        """
    )

    assert run_job(worker, "CountJob", 1).result == 7

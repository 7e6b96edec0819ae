from pathlib import Path

import pytest

from tests.docs.run_page import blocks_of

PAGE = Path(__file__).parents[2] / "docs/integrations.md"


@pytest.mark.fork_only
def test_the_recipe_commits_only_completed_jobs_on_connections_of_their_own(
    postgres, scheduler, start_worker
):
    (recipe,) = (block for block in blocks_of(PAGE) if "create_engine" in block)
    postgres.execute("create table visits (page text, pid int default pg_backend_pid())")

    def app(worker):
        from typing import Annotated

        from sqlalchemy import text

        from milvaion_worker import Depends

        page = {"worker": worker}
        exec(recipe, page)
        with page["engine"].begin() as before_fork:
            before_fork.execute(text("insert into visits values ('before')"))

        @worker.job("RegretJob", max_retries=0)
        def regret(ctx, session: Annotated[object, Depends(page["open_session"])]):
            page["record_visit"](ctx, session)
            raise ValueError

    start_worker(app, env={"DATABASE_URL": postgres.url("postgresql+psycopg")})

    for name, page in [("RecordVisitJob", "a"), ("RegretJob", "b"), ("RecordVisitJob", "c")]:
        scheduler.dispatch(name, {"page": page}).wait_until_finished()

    visits = dict(postgres.execute("select page, pid from visits"))
    assert visits.keys() == {"before", "a", "c"}
    assert len(set(visits.values())) == 3
    assert postgres.execute("select 1 from pg_stat_activity where pid = %s", visits["before"])

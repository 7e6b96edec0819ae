import time

import pytest

from milvaion_worker.protocol.payload import read_payload
from tests.support.rest import LATE


@pytest.mark.parametrize("version", [LATE])
def test_dispatch_sends_an_expiry(cli, api):
    options = api.options | {"worker_id": "shop"}
    cli.env |= {f"MILVAION_{name.upper()}": value for name, value in options.items()}
    began = time.time()

    run_id = cli("dispatch", "MailJob", "[1]", "--expires", "20m").stdout.strip()

    data, sent = read_payload(api.store.occurrences[run_id]["jobData"])
    assert data == "[1]"
    assert began <= sent.expires_at - 1200 <= time.time()

import pytest

from milvaion_worker.cli.arguments.job_data import job_data
from milvaion_worker.cli.failures import Failure
from milvaion_worker.protocol.limits import DATA_BYTES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_is_read_as_windows_saves_it(tmp_path, encoding):
    text = '{\r\n"city": "İzmir", "fare": 19.90\r\n}\r\n'
    (tmp_path / "data").write_bytes(text.encode(encoding))

    assert job_data(None, str(tmp_path / "data")).text == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\r\n "password": hunter2}', "line 2, column 14"),
        ('"hunter2 é"'.encode("cp1252"), "not UTF-8 at byte 10. Save it as UTF-8"),
        (b"\n", "is empty"),
        (b"NaN", "JSON has no NaN"),
        (b"[" * 100_000, "nested too deeply"),
        (b"1".ljust(DATA_BYTES + 1), "limit of 4,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_without_being_quoted(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)

    with pytest.raises(Failure, match=message) as refusal:
        job_data(None, str(tmp_path / "data"))

    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    ("argument", "file_name", "message"),
    [
        ("{to: x}", None, "line 1, column 2. In a shell, quote it"),
        (__file__, None, "use --data-file"),
        (None, "absent.json", "cannot be read: No such file"),
        ("1", "-", "not both"),
    ],
)
def test_a_wrong_call_names_the_remedy(argument, file_name, message):
    with pytest.raises(Failure, match=message):
        job_data(argument, file_name)

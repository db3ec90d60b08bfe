import contextlib
import dataclasses
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.support import examples, make_result
from hypothesis import given
from hypothesis import strategies as st

from everyshape.results.files import MAX_BYTES, parse_results, read_file, write_json
from everyshape.results.record import Record, read_results, update_record
from everyshape.results.record_match import RecordMatch, match_record
from everyshape.spec.errors import InputError

PASS = make_result(versions={"torch": "2.13.0", "runtime": "onnxruntime 1.32.0"})
FINDING = dataclasses.replace(
    PASS,
    status="mismatch",
    message='a "quoted" [[[ message\nwith é',
    counterexample={"t": 0},
    shapes={"run": 3, "failed": 1, "rejected": 0, "exhaustive": False},
    blame={"layer": "translation", "node": "Div", "module": "", "file": "model.py", "line": 12},
    provider_share=0.0,
)
SKIP = dataclasses.replace(PASS, status="skip", message="no GPU", transient=True)
DOCUMENT = json.dumps({"schema": 1, "results": [FINDING.to_json()]}).encode()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["t", "run"]), inner),
    max_leaves=3,
)


def test_a_json_file_has_the_keys_of_the_contract_and_reads_back(tmp_path):
    write_json(tmp_path / "out.json", [FINDING])
    document = json.loads((tmp_path / "out.json").read_text())
    contract = (
        "case variant torch exporter opset runtime status stage message counterexample shapes condition blame"
    )
    assert document["schema"] == 1
    assert set(contract.split()) <= document["results"][0].keys()
    assert read_results(tmp_path / "out.json") == [FINDING]


def test_a_record_is_the_same_text_in_any_order_and_has_no_local_path(tmp_path):
    other = make_result("another/case", versions={"torch": "2.13.0+cpu"})
    located = dataclasses.replace(FINDING, reproducer=str(tmp_path))
    update_record(tmp_path / "a", [located, other])
    update_record(tmp_path / "b", [other])
    update_record(tmp_path / "b", [FINDING])
    a, b = (next((tmp_path / name).rglob("*.json")).read_text() for name in "ab")
    assert a == b
    assert dict(Record(tmp_path / "a")) == {FINDING.key: FINDING, other.key: other}


def test_a_record_keeps_the_coverage_of_a_pass_only_where_something_went_uncompared(tmp_path):
    whole = {"values": ["random"], "informative": {"0": 9}, "uncompared": []}
    partial = {**whole, "uncompared": ["output 1: ignored"]}
    update_record(tmp_path, [make_result("a/whole", coverage=whole), make_result("b/part", coverage=partial)])
    assert [result.coverage for result in read_results(tmp_path)] == [None, partial]


def test_a_record_keeps_a_reach_only_where_it_says_more_than_the_declared_ranges(tmp_path):
    near, far = {"t": {"run": 64, "traced": None}}, {"t": {"run": 64, "traced": 2**20}}
    ceiling, guessed = {"t": {**near["t"], "ceiling": 56}}, [{"fact": "t=1..", "ground": "guess"}]
    results = [make_result(f"a/{n}", reach=reach) for n, reach in enumerate([near, far, ceiling])]
    update_record(tmp_path, [*results, make_result("b/inferred", reach=near, assumptions=guessed)])
    assert [result.reach for result in read_results(tmp_path)] == [{}, far, ceiling, near]


def test_a_skip_never_replaces_a_verdict(tmp_path):
    for result, kept in [(SKIP, SKIP), (FINDING, FINDING), (SKIP, FINDING), (PASS, PASS)]:
        update_record(tmp_path, [result])
        assert read_results(tmp_path) == [kept]


def test_writers_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: update_record(tmp_path, [make_result(f"family/{n}")]), range(20)))
    assert len(Record(tmp_path)) == 20


def test_a_damaged_record_is_named_and_not_overwritten(tmp_path):
    update_record(tmp_path, [FINDING])
    (file,) = tmp_path.rglob("*.json")
    file.write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match=rf"{file.name} is not a results file"):
        update_record(tmp_path, [PASS])
    assert file.read_text() == "<<<<<<< HEAD"


@pytest.mark.parametrize(
    ("result", "recorded", "expected"),
    [
        (dataclasses.replace(FINDING, message="other words"), FINDING, RecordMatch.SAME),
        (FINDING, PASS, RecordMatch.NEW),
        (PASS, FINDING, RecordMatch.FIXED),
        (dataclasses.replace(FINDING, status="fail", stage="run"), FINDING, RecordMatch.CHANGED),
        (FINDING, None, RecordMatch.NO_RECORD),
        (FINDING, SKIP, RecordMatch.NO_RECORD),
        (dataclasses.replace(FINDING, versions={"torch": "2.13.0"}), PASS, RecordMatch.NO_RECORD),
        (SKIP, FINDING, RecordMatch.NOT_RUN),
    ],
)
def test_how_a_result_stands_against_the_record(result, recorded, expected):
    assert match_record(result, recorded) is expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"results": [' + b"[" * 10**5, "nests too deeply"),
        (b'{"schema": 2, "results": []}', "a newer everyshape may read it"),
        (b'{"schema": 1, "results": [{}]}', "missing required field `case`"),
        (b'{"schema": 1}', "missing required field `results`"),
        (DOCUMENT.replace(b"quoted", b"x" * 2**20), "one result may take 1,048,576 characters"),
        (DOCUMENT.replace(b'"line": 12', b'"line": "12"'), r"got `str` - at `\$.blame"),
        (b'{"schema": 1, "results": [], "notes": "' + b"x" * 5000 + b'"}', "may take 4096 characters"),
        (DOCUMENT.replace(b"mismatch", b"fine"), r"'fine' - at `\$.status`"),
    ],
    ids=range(8),
)
def test_a_bad_results_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_results(data.decode("latin-1"))


def test_a_path_that_is_not_utf8_does_not_spoil_a_file(tmp_path):
    result = dataclasses.replace(FINDING, message="no caf\udce9.onnx in C:\\udata \U0001f600")
    write_json(tmp_path / "out.json", [result])
    update_record(tmp_path, [result])
    read = [*read_file(tmp_path / "out.json"), Record(tmp_path)[result.key]]
    assert [each.message for each in read] == ["no caf\\udce9.onnx in C:\\udata \U0001f600"] * 2


def test_an_error_that_is_not_a_number_reads_as_none(tmp_path):
    difference = {"output": "0", "error": float("nan"), "allowed": float("inf")}
    result = dataclasses.replace(FINDING, message='{"error": NaN}', difference=difference)
    write_json(tmp_path / "out.json", [result])
    (read,) = read_file(tmp_path / "out.json")
    assert (read.message, read.difference["error"], read.difference["allowed"]) == (
        result.message,
        None,
        None,
    )


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="may have 64 MiB"):
        read_file(tmp_path / "large.json")


def assert_refused_or_usable(data):
    with contextlib.suppress(InputError):
        for result in parse_results(data.decode("latin-1")):
            assert result.status in result.describe()
            assert result.key.order()[0] == result.case


@examples(300)
@given(st.integers(0, len(DOCUMENT)), st.integers(0, 8), st.binary(max_size=4))
def test_any_damage_to_the_bytes_is_refused_or_harmless(start, length, inserted):
    assert_refused_or_usable(DOCUMENT[:start] + inserted + DOCUMENT[start + length :])


@examples(300)
@given(st.sampled_from(sorted(FINDING.to_json())), values)
def test_any_value_in_any_field_is_refused_or_harmless(name, value):
    assert_refused_or_usable(
        json.dumps({"schema": 1, "results": [{**FINDING.to_json(), name: value}]}).encode()
    )


def test_a_time_out_never_replaces_a_firm_verdict(tmp_path):
    late = dataclasses.replace(PASS, status="fail", stage="run", message="timed out", transient=True)
    for result, kept in [(SKIP, SKIP), (late, late), (SKIP, late), (PASS, PASS), (late, PASS)]:
        update_record(tmp_path, [result])
        assert read_results(tmp_path) == [kept]


def test_a_look_up_decodes_one_row_of_one_file(tmp_path):
    others = [make_result(f"family/{n}", versions=PASS.versions) for n in range(5)]
    update_record(tmp_path, [FINDING, *others, make_result(opset=11)])
    for file in tmp_path.rglob("*.json"):
        text = file.read_text()
        file.write_text(
            "junk" if "-11-" in file.name else text.replace('"status":"pass"', '"status":"pass",')
        )
    record = Record(tmp_path)
    assert (record[FINDING.key], make_result("absent").key in record) == (FINDING, False)
    with pytest.raises(InputError, match=r"17-ort-cpu\.json is not a results file"):
        record[others[0].key]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
    ids=["reformatted", "windows", "utf-16"],
)
def test_a_record_reads_the_same_as_people_save_it(tmp_path, save):
    results = [FINDING, make_result("a/plain"), make_result("a/plain", variant="Fix")]
    update_record(tmp_path, results)
    (file,) = tmp_path.rglob("*.json")
    file.write_bytes(save(file.read_text()))
    record = Record(tmp_path)
    assert dict(record) == {result.key: result for result in results}
    assert (record.findings(), record.of_case("a/plain")) == ([FINDING], results[1:])


@pytest.mark.parametrize(
    ("start", "item", "end"),
    [
        ("[", "[],", "[]]"),
        ('{"schema":1,"results":[', "{},", "{}]}"),
        ('{"schema":1,"results":[[', "[],", "[]]]}"),
        ('{"schema":1,"results":[{"case":"","variant":"","status":"","x":[', "[],", "[]]}]}"),
        ('{"schema":1,"results":[],"x":[', "[],", "[]]}"),
    ],
)
@pytest.mark.parametrize("is_whole", [False, True])
def test_junk_is_refused_without_being_built_in_memory(tmp_path, start, item, end, is_whole):
    (tmp_path / "junk.json").write_text(start + item * (20 * 2**20 // len(item)) + end * is_whole)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="is not a results file"):
            read_file(tmp_path / "junk.json")
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()
